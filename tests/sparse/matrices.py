"""Sparse test matrices, each wide enough to stay sparse."""

import numpy as np
from scipy.sparse import csr_array

from kdpck._validation.sparse import wrap_csr

N_COLUMNS = 150


def make_documents(rng, n=120, d=N_COLUMNS, length=4, n_topics=3):
    """Return term counts and topics. Each topic draws from its own range of columns."""
    topics = rng.integers(n_topics, size=n)
    terms = rng.zipf(1.3, (n, length)) % (d // n_topics) + (topics * (d // n_topics))[:, None]
    counts = np.zeros((n, d))
    np.add.at(counts, (np.arange(n)[:, None], terms), 1)
    return counts, topics


def make_dense_rows(kind, rng, n=120):
    X = make_documents(rng, n)[0]
    if kind == "one-hot":
        return np.eye(N_COLUMNS)[rng.integers(N_COLUMNS, size=n)]
    if kind == "disjoint":  # Most rows share no column, so rounding orders their distances.
        X = rng.random((n, N_COLUMNS)) * (rng.random((n, N_COLUMNS)) < 0.01)
        return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-9)
    if kind != "counts":
        X *= rng.normal(size=X.shape)
    if kind == "duplicates":
        return (X * (np.arange(n) > 2)[:, None])[rng.integers(n // 6, size=n)]
    if kind == "offset":
        X[:, 5] += 1e9
    scale = {"huge": 1e200, "tiny": 1e-200}.get(kind, 1)
    return (X * scale).astype(np.float32 if kind == "float32" else np.float64)


KINDS = "real", "float32", "counts", "one-hot", "disjoint", "duplicates", "offset", "huge", "tiny"


def to_sparse_input(backend, X):
    """Return `X` as the backend's sparse type. A stand-in has none, and gets the internal one."""
    if backend.xp is np:
        return csr_array(X)
    if backend.xp.__name__ == "cupy":
        import cupyx.scipy.sparse

        return cupyx.scipy.sparse.csr_matrix(csr_array(X))
    return wrap_csr(csr_array(X)).map_arrays(backend.to_device)
