"""Cluster scikit-learn's 1,797 handwritten digits, and print each cluster's purity."""

import numpy as np
from sklearn.datasets import load_digits

import kdpck

X, digits = load_digits(return_X_y=True)
model = kdpck.KDPCKMeans(n_clusters=10).fit(X)

print(f"{len(X)} images, squared error {model.inertia_:,.0f}\n")
print("cluster  images  most frequent digit")
for cluster in range(model.n_clusters_):
    counts = np.bincount(digits[model.labels_ == cluster])
    purity = counts.max() / counts.sum()
    print(f"{cluster:7}  {counts.sum():6}  {counts.argmax()} ({purity:.0%})")
