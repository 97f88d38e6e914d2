"""Digests of the source code that determines a compiled kernel, for use as cache keys.

A digest is computed when its modules are imported. A later one could describe files
that an upgrade has replaced under the running process.
"""

import hashlib
from importlib.resources import files


def _hash_packages(*package_names: str) -> str:
    digest = hashlib.sha256()
    for package_name in package_names:
        for path in sorted(files(package_name).iterdir(), key=lambda path: path.name):
            if path.name.endswith((".py", ".pyc")):
                digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


_SHARED_DIGEST = _hash_packages("kdpck._backend", "kdpck._kernels", "kdpck._kernels.portable")
"""Covers every module that a package of fused kernels may import."""


def compute_source_digest(package_name: str) -> str:
    """Return a digest of the fused kernels in `package_name` and of all that they import."""
    return hashlib.sha256((_SHARED_DIGEST + _hash_packages(package_name)).encode()).hexdigest()[:16]
