"""Plain `nox` runs every check that this machine can."""

import shutil

import nox

PROJECT = nox.project.load_toml("pyproject.toml")
HAS_DRIVER = shutil.which("nvidia-smi") is not None
OLDEST_PYTHON = "3.14"
"""For the sessions whose packages have no newer build: the floors, aoclda and genieclust."""
FLOORS = "numba==0.64.0", "numpy==2.4.1", "dask==2026.7.1", "pandas<3.1"
CUDA_FLOORS = "cupy-cuda13x==14.1.0", "triton==3.6.0"
RAPIDS = "cuml-cu13>=26.10", "cudf-cu13>=26.10", "dask-cuda>=26.10"

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.sessions = [
    "lint",
    "types",
    "tests_cpu",
    "tests_strict",
    "tests_stand_ins",
    "tests_floors",
    "tests_dask",
    "docs",
    "gpu_if_present",
]


def install(session: nox.Session, *groups: str, project: str = ".") -> None:
    session.install("-e", project, *nox.project.dependency_groups(PROJECT, *groups))


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style of all code."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    """Check the types of the package."""
    install(session, "types")
    session.run("mypy")


@nox.session
def tests_cpu(session: nox.Session) -> None:
    """Test on NumPy, with the fused kernels and without."""
    install(session, "test")
    session.run("pytest", "-q", "-n2", *session.posargs, "--paths", "fused", "portable")


@nox.session
def tests_strict(session: nox.Session) -> None:
    """Test on array-api-strict's second device, which stands in for a GPU."""
    install(session, "test")
    session.run("pytest", "-q", "-n2", *session.posargs, "--paths", "strict")


@nox.session
def tests_stand_ins(session: nox.Session) -> None:
    """Test on torch's CPU tensors, and check our use of CuPy and Triton."""
    install(session, "test", "stand-ins")
    options = "-q", "-n2", *session.posargs, "--paths", "torch", "interpreter"
    session.run("pytest", *options, env={"OMP_NUM_THREADS": "1"})


@nox.session(python=OLDEST_PYTHON)
def tests_floors(session: nox.Session) -> None:
    """Test on the oldest supported libraries, and resolve the extras together with RAPIDS."""
    session.install(
        "-e", ".[dask]", *FLOORS, *nox.project.dependency_groups(PROJECT, "test", "dask")
    )
    session.install(
        "--dry-run", "--python-platform=x86_64-manylinux_2_28", ".[cuda13,dask]", *RAPIDS
    )
    files = "tests/kernels", "tests/search/test_knn.py", "tests/test_functions.py"
    files += "tests/estimators/test_saving.py", "tests/dask/test_kmeans.py"
    session.run("pytest", "-q", "-n2", *(session.posargs or files), "--paths", "fused")
    install(session, "stand-ins")
    session.install(*CUDA_FLOORS)  # Separately, since torch requires another Triton.
    session.run("pytest", "-q", "-n2", *session.posargs, "--paths", "interpreter")


@nox.session
def tests_dask(session: nox.Session) -> None:
    """Test on a cluster of worker processes, which listen on this machine alone."""
    install(session, "test", "dask", project=".[dask]")
    session.run("pytest", "-q", "tests/dask", *session.posargs, "--paths", "fused")


@nox.session
def tests_gpu(session: nox.Session) -> None:
    """Test on CuPy and torch, with the Triton kernels and without. Fails without a GPU."""
    if not HAS_DRIVER:
        session.error("There is no NVIDIA driver: nvidia-smi was not found.")
    banner = str(session.run("nvidia-smi", external=True, silent=True))
    cuda = "cuda12" if "CUDA Version: 12" in banner else "cuda13"
    install(session, "test", project=f".[{cuda}]")
    session.install("torch")
    paths = "triton", "gpu", "torch_gpu", "torch_gpu_portable"
    session.run("pytest", "-q", *session.posargs, "--paths", *paths)


@nox.session(python=False)
def gpu_if_present(session: nox.Session) -> None:
    """Queue tests_gpu, or say why it is left out."""
    if not HAS_DRIVER:
        session.skip("left out tests_gpu, which needs an NVIDIA GPU; bench is run by name")
    session.notify("tests_gpu")


@nox.session
def properties(session: nox.Session) -> None:
    """Try the properties on many more examples, drawn anew each time."""
    install(session, "test")
    options = ["--hypothesis-profile=long", *session.posargs, "--paths", "fused", "portable"]
    session.run("pytest", "-q", "tests/test_properties.py", *options)


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into build/docs, and run its examples and the README's."""
    install(session, "docs", project=".[dask,plot]")
    session.run("sphinx-build", "--quiet", "--fail-on-warning", "--fresh-env", "docs", "build/docs")
    session.run("pytest", "-q", "docs", *session.posargs)


@nox.session(python=OLDEST_PYTHON)
def bench(session: nox.Session) -> None:
    """Measure beside the peers; `nox -s bench -- --help` lists the options."""
    session.env["UV_COMPILE_BYTECODE"] = "1"  # As pip does, or start-up times would include it.
    install(session, "bench", project=".[dask]")
    session.run("python", "-m", "bench", *session.posargs)
