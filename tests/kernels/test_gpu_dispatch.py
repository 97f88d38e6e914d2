"""The default dispatch on a GPU: Triton's requirements, the self-tests and the fallback."""

import sys
from importlib import import_module
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits

import kdpck
from kdpck import _show_versions
from kdpck._backend import Device, open_context
from kdpck._backend import device as device_module
from kdpck._backend.gpu_info import GpuInfo
from kdpck._kernels import get_kernels, triton_support

from .. import reference
from ..conftest import force_algorithm
from .launch_patch import patch_launch

pytestmark = pytest.mark.only_on("interpreter", "triton", "torch_gpu")

X = np.random.default_rng(0).integers(9, size=(40, 2)).astype("f4")


@pytest.fixture
def gpu(backend, monkeypatch):
    """Use the default configuration, as in a new process. Returns the package of kernels."""
    device = Device.from_array(backend.to_device(X))
    monkeypatch.setattr(device_module, "get_gpu_device", lambda: device)
    monkeypatch.setattr(_show_versions, "get_gpu_device", lambda: device)
    monkeypatch.setattr(triton_support, "_unmet_requirements", {})
    monkeypatch.setattr(triton_support, "_warned_subjects", set())
    monkeypatch.setattr(import_module("kdpck._kernels.gpu.verdicts"), "_verdicts", {})
    with kdpck.config_context(kernels="auto"):
        yield import_module("kdpck._kernels.gpu")


@pytest.fixture
def empty_verdict_cache(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu.verdicts, "_SOURCE_DIGEST", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


@pytest.fixture
def launches(gpu, monkeypatch):
    names = []

    def record_launch(launch, kernel, *arguments, **options):
        names.append(kernel.fn.__name__)
        launch(kernel, *arguments, **options)

    patch_launch(monkeypatch, record_launch)
    return names


def assert_knn_is_exact():
    assert_array_equal(kdpck.knn(X, 3, backend="gpu")[1], reference.knn(X, 3)[1])


def assert_falls_back(capsys, cause):
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        assert_knn_is_exact()
    assert {warning.filename for warning in caught} == {__file__}
    assert len({str(warning.message) for warning in caught}) == len(caught)  # One for each kernel.
    assert_knn_is_exact()  # A second warning would be an error.
    with (
        kdpck.config_context(kernels="fused"),
        pytest.raises(kdpck.BackendUnavailableError, match=cause),
    ):
        assert_knn_is_exact()
    kdpck.show_versions()
    status = capsys.readouterr().out.partition("GPU kernels: ")[2]
    assert "portable" in status
    assert cause in status


def test_default_fit_uses_triton_and_matches_cpu(launches):
    digits = load_digits().data[:90].astype("f4")
    actual = kdpck.KDPCKMeans(3, backend="gpu").fit(digits).labels_
    assert {"assign_kernel", "cluster_sums_kernel"} <= set(launches)
    assert_array_equal(actual, kdpck.KDPCKMeans(3, backend="cpu").fit(digits).labels_)


def test_portable_setting_launches_no_kernel(launches):
    with kdpck.config_context(kernels="portable"):
        assert_knn_is_exact()
    assert not launches


def test_show_versions_reports_triton(gpu, capsys):
    kdpck.show_versions()
    report = capsys.readouterr().out
    assert f"triton: {import_module('triton').__version__}\n" in report
    assert ", compute capability " in report
    assert "GPU kernels: Triton, because" in report


def test_old_gpu_falls_back(gpu, monkeypatch, capsys):
    monkeypatch.setattr(triton_support, "get_gpu_info", lambda _: GpuInfo("Tesla T4", (7, 5), 1))
    assert_falls_back(capsys, "Tesla T4 has compute capability 7.5")


@pytest.mark.parametrize(
    ("module", "cause"),
    [(None, "'cuda13' extras"), (SimpleNamespace(__version__="3.5.1"), "Triton 3.5.1 is")],
)
def test_missing_or_old_triton_falls_back(gpu, monkeypatch, capsys, module, cause):
    monkeypatch.setitem(sys.modules, "triton", module)
    assert_falls_back(capsys, cause)


@pytest.mark.parametrize(
    ("missing", "cause"),
    [
        ("cuda", "install a CUDA build of torch"),
        ("compiler", "needs a C compiler"),
        ("headers", "needs Python.h"),
        ("unknown", "could not load its CUDA driver"),
    ],
)
def test_driver_failure_falls_back(gpu, monkeypatch, capsys, tmp_path, missing, cause):
    def raise_driver_error():
        raise RuntimeError("0 active drivers")

    driver = SimpleNamespace(get_current_target=raise_driver_error)
    monkeypatch.setattr("triton.runtime.driver._active", driver)
    monkeypatch.setattr("torch.cuda.is_available", lambda: missing != "cuda")
    monkeypatch.setenv("CC", str(tmp_path / "cc") if missing == "compiler" else sys.executable)
    monkeypatch.setattr(triton_support, "sysconfig", SimpleNamespace(get_path=lambda _: tmp_path))
    if missing != "headers":
        (tmp_path / "Python.h").touch()
    assert_falls_back(capsys, cause)


@pytest.mark.usefixtures("empty_verdict_cache")
def test_wrong_kernel_is_detected_and_cached(gpu, launches, monkeypatch, capsys):
    from . import faulty_kernels

    monkeypatch.setattr(gpu.distances, "distances_kernel", faulty_kernels.skip_last_column)
    assert_falls_back(capsys, "values differ from the portable ones")
    gpu.verdicts._verdicts.clear()
    launches.clear()
    with kdpck.config_context(kernels="fused"), pytest.raises(kdpck.BackendUnavailableError):
        assert_knn_is_exact()
    assert not launches


@pytest.mark.usefixtures("empty_verdict_cache")
def test_launch_error_falls_back_and_is_not_stored(gpu, monkeypatch, capsys):
    def raise_out_of_resources(*_, **__):
        raise import_module("triton").OutOfResources(81920, 65536, "shared memory")

    with monkeypatch.context() as patch:
        patch_launch(patch, raise_out_of_resources)
        assert_falls_back(capsys, "shared memory, Required: 81920")
    gpu.verdicts._verdicts.clear()
    with kdpck.config_context(kernels="fused"):
        assert_knn_is_exact()


@pytest.mark.parametrize("failing_launch", [0, 1, 2, 3])
@pytest.mark.parametrize("call", ["knn", "kmeans"])
def test_build_error_after_a_passed_self_test_falls_back(gpu, monkeypatch, call, failing_launch):
    def run():
        if call == "kmeans":
            return kdpck.KMeans(3, init=X[:3], max_iter=2, backend="gpu").fit(X).labels_
        with force_algorithm("products"):
            return kdpck.knn(X, 3, backend="gpu")[1]

    def launch_or_raise(launch, *arguments, **options):
        if next(launch_indices) == failing_launch:
            raise gpu.launch.KernelBuildError("no C compiler")
        launch(*arguments, **options)

    expected, launch_indices = run(), count()
    patch_launch(monkeypatch, launch_or_raise)
    with pytest.warns(RuntimeWarning, match="no C compiler"):
        assert_array_equal(run(), expected)


def test_out_of_memory_is_not_a_verdict(gpu, backend):
    def allocate(_):
        raise MemoryError("std::bad_alloc")

    with pytest.raises(MemoryError), open_context(backend.to_device(X), "auto") as context:
        gpu.verdicts.find_failure(context, allocate)
    assert not gpu.verdicts._verdicts


@pytest.mark.usefixtures("empty_verdict_cache")
@pytest.mark.parametrize("changed", ["nothing", "gpu", "triton", "source"])
def test_verdict_is_reused_only_for_same_gpu_triton_and_source(gpu, backend, monkeypatch, changed):
    runs = []

    def check_nothing(_):
        runs.append(changed)

    with open_context(backend.to_device(X), "auto") as context:
        assert gpu.verdicts.find_failure(context, check_nothing) is None
        gpu.verdicts._verdicts.clear()
        if changed == "gpu":
            monkeypatch.setattr(gpu.verdicts, "get_gpu_info", lambda _: GpuInfo("L4", (8, 9), 1))
        elif changed == "triton":
            monkeypatch.setattr("triton.__version__", "3.99.0")
        elif changed == "source":
            monkeypatch.setattr(gpu.verdicts, "_SOURCE_DIGEST", "edited")
        assert gpu.verdicts.find_failure(context, check_nothing) is None
    assert len(runs) == (1 if changed == "nothing" else 2)


SELF_TESTS = {
    "compute_sq_distances": (37, 2, "float32", "float32"),
    "compute_distances": (True, 37, 2, "float32", "float32", "float32"),
    "compute_paired_sq_distances": (2, "float64", "float64"),
    "select_top_k": ("float32", 2, True),
    "sort_nodes": (2, "float32"),
    "query_tree_knn": (1, "float32", 1, False, True),
    "select_candidates": (2, "float32", 3, True),
    "assign_labels": (2, "float32", "float32"),
    "accumulate_cluster_sums": (2, "float32"),
    "update_bounds": (),
    "apply_reassignments": (),
    "sum_moves": (2, "float32", True),
    "compute_group_statistics": (2, "float32"),
}
"""The parameters with which each self-test is given a faulty kernel."""


def test_every_fused_primitive_has_a_self_test(gpu, backend):
    fused = {name for name in vars(gpu.GpuKernels) if not name.startswith("_")}
    with open_context(backend.to_device(X), "auto") as context:
        verified = vars(type(get_kernels(context))).keys()
    assert fused == {*SELF_TESTS, "prepare_centers"}
    assert fused <= verified


@pytest.mark.parametrize("primitive", SELF_TESTS)
def test_self_test_rejects_a_corrupted_result(gpu, backend, monkeypatch, primitive):
    original = getattr(gpu.GpuKernels, primitive)
    in_place_outputs = {"compute_distances": 3, "sort_nodes": 1, "select_candidates": 2}

    def corrupt_result(self, *arguments):
        result = original(self, *arguments)
        output = arguments[in_place_outputs[primitive]] if primitive in in_place_outputs else result
        output = output[1] if isinstance(output, tuple) else output
        output[(-1, 0)[: output.ndim]] += 1000
        return result

    check = getattr(gpu.self_tests, f"check_{primitive}")
    with open_context(backend.to_device(X), "auto") as context:
        check(gpu.self_tests.SelfTest(context), *SELF_TESTS[primitive])
        monkeypatch.setattr(gpu.GpuKernels, primitive, corrupt_result)
        with pytest.raises(gpu.self_tests.KernelMismatchError):
            check(gpu.self_tests.SelfTest(context), *SELF_TESTS[primitive])
