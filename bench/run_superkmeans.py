"""Train SuperKMeans on all rows, save its centers and print the seconds.

Its wheels stop at Python 3.13, so `bench.codebooks` runs this file in another interpreter.
Usage: run_superkmeans.py ROWS.npy CENTERS.npy SETTINGS_JSON
"""

import json
import sys
import time

import numpy as np
from superkmeans import SuperKMeans


def main() -> None:
    X, settings = np.load(sys.argv[1]), json.loads(sys.argv[3])
    times: list[float] = []
    while len(times) < 2 and sum(times) < 10:
        start = time.perf_counter()
        model = SuperKMeans(
            dimensionality=X.shape[1],
            sampling_fraction=1.0,
            max_points_per_cluster=len(X),
            **settings,
        )
        centers = model.train(X)
        times.append(time.perf_counter() - start)
    np.save(sys.argv[2], centers)
    print(min(times))


if __name__ == "__main__":
    main()
