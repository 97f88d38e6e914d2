"""An upgrade in place must not reuse kernels that were compiled from the old source."""

import runpy
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from .. import reference

ROOT = Path(__file__).parents[2]
SEARCH = """
import numpy as np, kdpck
from kdpck._kernels import LEAF_SIZE, cpu
with kdpck.config_context(kernels="fused"):
    np.save("indices.npy", kdpck.knn(np.load("X.npy"), 5)[1])
print(LEAF_SIZE, len(cpu.tree_query._knn_kernel.stats.cache_hits))
"""


def replace_text(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), encoding="utf-8")


def create_environment(directory):
    """Create a virtual environment that sees this one's packages. Returns its interpreter."""
    venv.create(directory, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", {"base": directory, "platbase": directory})
    Path(paths["purelib"], "parent.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    return Path(paths["scripts"], "python")


@pytest.mark.parametrize("package", ["cpu", "gpu"])
def test_digest_covers_every_directory_that_a_kernel_can_import(tmp_path, monkeypatch, package):
    for layer in "_backend", "_kernels":
        ignored = shutil.ignore_patterns("__pycache__", "gpu" if package == "cpu" else "cpu")
        shutil.copytree(ROOT / "kdpck" / layer, tmp_path / "kdpck" / layer, ignore=ignored)
    monkeypatch.setattr("importlib.resources.files", lambda name: Path(tmp_path, *name.split(".")))

    def compute_digest():
        module = runpy.run_path(str(ROOT / "kdpck/_kernels/source_digest.py"))
        return module["compute_source_digest"](f"kdpck._kernels.{package}")

    for path in tmp_path.rglob("__init__.py"):
        previous = compute_digest()
        path.write_text("", encoding="utf-8")
        assert compute_digest() != previous, path


def test_upgrade_recompiles_kernels_after_imported_constant_changes(tmp_path, rng):
    source, python = tmp_path / "source", create_environment(tmp_path / "environment")
    shutil.copytree(ROOT / "kdpck", source / "kdpck", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    X = rng.random((1000, 2))
    np.save(tmp_path / "X.npy", X)
    expected = reference.knn(X, 5)[1]

    def build_and_install_wheel():
        build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "--clean"]
        subprocess.run(build, cwd=source, check=True)
        (wheel,) = source.glob("dist/*.whl")
        options = "--no-index", "--no-deps", "--no-compile", "--upgrade"
        subprocess.run([python, "-m", "pip", "install", *options, wheel], check=True)

    def run_search():
        """Return the leaf size and the number of cache hits."""
        output = subprocess.check_output([python, "-E", "-c", SEARCH], cwd=tmp_path)
        assert_array_equal(np.load(tmp_path / "indices.npy"), expected)
        return tuple(map(int, output.split()))

    build_and_install_wheel()
    assert run_search() == (16, 0)
    assert run_search() == (16, 1)
    replace_text(source / "kdpck/_kernels/structures.py", "LEAF_SIZE = 16", "LEAF_SIZE = 32")
    replace_text(source / "kdpck/__init__.py", '__version__ = "', '__version__ = "1!')
    build_and_install_wheel()
    assert run_search() == (32, 0)
