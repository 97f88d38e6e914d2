"""The `backend` fixture runs a test once for each array library and kind of kernel."""

import importlib
import os
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from unittest.mock import patch

import array_api_compat as compat
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import kdpck
from kdpck._backend import ExecutionContext, to_host
from kdpck._backend.device import get_gpu_device
from kdpck._backend.jit_deferral import JIT_DEFERRAL
from kdpck._search import Index, cost_model

BACKEND_CONFIGS = {
    "fused": ("numpy", "fused"),
    "portable": ("numpy", "portable"),
    "strict": ("array_api_strict", "portable"),
    "torch": ("torch", "portable"),
    "interpreter": ("torch", "fused"),
    "gpu": ("cupy", "portable"),
    "triton": ("cupy", "fused"),
    "torch_gpu": ("torch", "fused"),
    "torch_gpu_portable": ("torch", "portable"),
}
"""The library and the kernels of each path.

Triton's interpreter is slow, so it runs only the tests whose `only_on` mark names it.
"""

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=1000, derandomize=False, print_blob=True
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--paths",
        nargs="+",
        choices=BACKEND_CONFIGS,
        help="where to run; one that is requested and missing is an error "
        "(default: all that this machine has)",
    )


@cache
def is_installed(path):
    on_gpu = "gpu" in kdpck.available_backends()
    if path.startswith("torch_gpu"):
        return find_spec("torch") and importlib.import_module("torch").cuda.is_available()
    return {
        "torch": find_spec("torch"),
        "interpreter": not on_gpu and all(map(find_spec, ["cupy", "torch", "triton"])),
        "gpu": on_gpu,
        "triton": on_gpu and find_spec("triton"),
    }.get(path, True)


def get_selected_paths(config):
    return config.getoption("paths") or list(filter(is_installed, BACKEND_CONFIGS))


def pytest_configure(config):
    JIT_DEFERRAL.is_active = False  # The kernels that a test runs must not depend on the clock.
    selected = get_selected_paths(config)
    if "interpreter" in selected:
        if "triton" in selected or "torch_gpu" in selected:
            raise pytest.UsageError("One process cannot both interpret and compile Triton kernels.")
        os.environ["TRITON_INTERPRET"] = "1"
    if "gpu" in selected or "triton" in selected:
        try:
            get_gpu_device()
        except kdpck.BackendUnavailableError as error:
            raise pytest.UsageError(str(error)) from error


def pytest_report_header(config):
    selected = get_selected_paths(config)
    return f"paths: {selected}; skipped: {[p for p in BACKEND_CONFIGS if p not in selected]}"


def get_test_paths(node, config):
    """Return the selected paths that the `only_on` mark of `node` allows."""
    mark = node.get_closest_marker("only_on")
    allowed = mark.args if mark else BACKEND_CONFIGS.keys() - {"interpreter"}
    return [path for path in get_selected_paths(config) if path in allowed]


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize(
            "backend", get_test_paths(metafunc.definition, metafunc.config), indirect=True
        )


def pytest_collection_modifyitems(config, items):
    """Tests that take no `backend` run with the fused path, so that they run once."""

    def is_selected(item):
        paths = get_test_paths(item, config)
        return bool(paths) if "backend" in item.fixturenames else "fused" in paths

    items[:] = filter(is_selected, items)


@dataclass
class Backend:
    name: str
    xp: object
    options: dict

    def to_device(self, x):
        return self.xp.asarray(np.array(x), **self.options)

    def to_numpy(self, x):
        """Transfer a result to the host, after checking that it is on the input's device."""
        sample = self.to_device([0.0])
        assert type(x) is type(sample)
        assert compat.device(x) == compat.device(sample)
        return to_host(x)


@pytest.fixture
def backend(request, monkeypatch):
    name = request.param
    module, kernels = BACKEND_CONFIGS[name]
    xp = importlib.import_module(module)
    options = {"device": xp.Device("device1")} if name == "strict" else {}
    if name.startswith("torch_gpu"):
        options = {"device": "cuda"}
    if name == "interpreter":
        importlib.import_module("tests.interpreter").install(monkeypatch)
    if module == "torch" and not options:
        # On the CPU torch's sqrt can be off by one ulp; on a GPU it is correctly rounded.
        wrapped = compat.array_namespace(xp.empty(0))
        monkeypatch.setattr(wrapped, "sqrt", lambda x: xp.asarray(np.sqrt(x.numpy())))
    with kdpck.config_context(kernels=kernels):
        yield Backend(name, xp, options)


@contextmanager
def force_algorithm(algorithm):
    """Force a search algorithm, since the cost model selects brute force for all small data."""
    assert algorithm in ("tree", "products", "brute force")
    original = cost_model.prefers_brute_force

    def prefers_brute_force(context, X, n_queries, k, has_tree):
        return algorithm == "brute force" or (
            k > 128 and original(context, X, n_queries, k, has_tree)
        )

    with (
        patch.object(Index, "prefers_tree", lambda *_: algorithm == "tree"),
        patch.object(cost_model, "prefers_brute_force", prefers_brute_force),
    ):
        yield


def override_tuning(monkeypatch, **values):
    """Replace fields of the tuning profile of every device."""
    get_profile = ExecutionContext.tuning.fget
    tuning = property(lambda context: get_profile(context)._replace(**values))
    monkeypatch.setattr(ExecutionContext, "tuning", tuning)


@pytest.fixture(params=["tree", "products"])
def route(request):
    with force_algorithm(request.param):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)
