"""Naive float64 references, and the published steps as plain loops."""

import math
import statistics

import numpy as np


def blobs(rng, n, d, n_clusters, spread=10.0, dtype=np.float64):
    centers = rng.uniform(-spread, spread, (n_clusters, d))
    labels = rng.integers(n_clusters, size=n)
    return (centers[labels] + rng.normal(size=(n, d))).astype(dtype), labels


def grid_blobs(rng, side, each, step=10.0):
    centers = step * np.indices((side, side)).reshape(2, -1).T
    labels = np.repeat(np.arange(side * side), each)
    return centers[labels] + rng.normal(size=(len(labels), 2)), labels


def compute_sq_distances(A, B):
    A, B = np.asarray(A, np.float64), np.asarray(B, np.float64)
    total = np.zeros((len(A), len(B)))
    for j in range(A.shape[1]):
        total += (A[:, j, None] - B[:, j]) ** 2
    return total


def knn(X, k, queries=None):
    table = compute_sq_distances(X if queries is None else queries, X)
    if queries is None:
        np.fill_diagonal(table, np.inf)
    indices = np.argsort(table, axis=1, kind="stable")[:, :k]
    return np.sqrt(np.take_along_axis(table, indices, axis=1)), indices


def lloyd(X, centers, n_iter, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    for _ in range(n_iter):
        labels = compute_sq_distances(X, centers).argmin(axis=1)
        centers = np.array(
            [
                np.average(X[labels == c], axis=0, weights=weights[labels == c])
                for c in range(len(centers))
            ]
        )
    table = compute_sq_distances(X, centers)
    return centers, table.argmin(axis=1), weights @ table.min(axis=1)


def density(X, k):
    distances = knn(X, k)[0].tolist()
    reach = [row[-1] for row in distances]
    cutoff = statistics.mean(reach) + statistics.stdev(reach)
    return [sum(math.exp(-((x / cutoff) ** 2)) for x in row) for row in distances], cutoff


def paper(X, k, n_clusters):
    """Follow steps 2 to 6, and return everything that they define."""
    n, D = len(X), np.sqrt(compute_sq_distances(X, X)).tolist()
    rho, cutoff = density(X, k)
    order = sorted(range(n), key=lambda i: (-rho[i], i))
    mean = statistics.mean(rho)
    kept = [i for i in order if rho[i] >= mean or i == order[0]]
    parent, delta = [-1] * n, [0.0] * n
    delta[order[0]] = max(D[order[0]][j] for j in kept)
    for place, i in enumerate(order[1:], start=1):
        delta[i], parent[i] = min((D[i][j], j) for j in kept[:place])

    peak = {}
    for i in kept:
        peak[i] = i if parent[i] < 0 or delta[i] > cutoff else peak[parent[i]]
    peaks = [i for i in kept if peak[i] == i]
    eta = {u: statistics.mean(D[i][u] for i in kept if peak[i] == u) for u in peaks}
    pairs = [
        (i, j)
        for i in kept
        for j in kept
        if peak[i] != peak[j] and D[i][j] < min(eta[peak[i]], eta[peak[j]])
    ]
    border = dict.fromkeys(peaks, -math.inf)
    for i, j in pairs:
        border[peak[i]] = max(border[peak[i]], (rho[i] + rho[j]) / 2)
    group = {u: {u} for u in peaks}
    for i, j in pairs:
        if rho[i] < border[peak[i]] and rho[j] < border[peak[j]]:
            joined = group[peak[i]] | group[peak[j]]
            group.update(dict.fromkeys(joined, joined))
    merged = {min(group[u], key=order.index) for u in peaks}

    centers = sorted(kept, key=lambda i: (i not in merged, -rho[i] * delta[i], i))
    return {
        "density_": rho,
        "cutoff_": cutoff,
        "delta_": delta,
        "parent_": parent,
        "outlier_mask_": [i not in peak for i in range(n)],
        "center_indices_": centers[:n_clusters],
        "n_initial": len(peaks),
        "n_merged": len(merged),
    }


def ward(centers, mass, n_clusters):
    centers, mass = list(centers), list(mass)
    while len(centers) > n_clusters:
        _, a, b = min(
            (np.sum((centers[a] - centers[b]) ** 2) / (1 / mass[a] + 1 / mass[b]), a, b)
            for b in range(len(centers))
            for a in range(b)
        )
        centers[a] = np.average([centers[a], centers[b]], 0, [mass[a], mass[b]])
        mass[a] += mass.pop(b)
        del centers[b]
    return np.array(centers)


def follow(parent, centers):
    """Give each row the number of the first centre among its ancestors."""
    numbers = {int(row): number for number, row in enumerate(centers)}
    labels = []
    for row in range(len(parent)):
        while row not in numbers:
            row = int(parent[row])
        labels.append(numbers[row])
    return np.array(labels)


def classic(X, kernel, n_clusters):
    """Return the attributes of classic density peaks, from the full distance matrix."""
    n, D = len(X), np.sqrt(compute_sq_distances(X, X))
    pairs = np.sort(D[np.triu_indices(n, 1)])
    cutoff = pairs[math.floor(0.5 + 0.02 * len(pairs))]
    terms = np.exp(-((D / cutoff) ** 2)) if kernel == "gaussian" else cutoff > D
    rho = np.sum(terms * (1 - np.eye(n)), axis=1)
    order = np.argsort(-rho, kind="stable")
    delta, parent = np.full(n, D[order[0]].max()), np.full(n, -1)
    for place, i in enumerate(order[1:], start=1):
        delta[i], parent[i] = min((D[i, j], j) for j in order[:place])
    centers = sorted(order, key=lambda i: -rho[i] * delta[i])[:n_clusters]
    labels = follow(parent, centers)
    facing = (cutoff > D) & (labels[:, None] != labels)
    levels = np.where(facing, (rho[:, None] + rho) / 2, -np.inf)
    border = np.array([levels[labels == c].max() for c in range(n_clusters)])
    return {
        "cutoff_": cutoff,
        "density_": rho,
        "delta_": delta,
        "parent_": parent,
        "center_indices_": centers,
        "labels_": labels,
        "halo_": rho < border[labels],
    }
