"""Estimator and process state after a return, an error or an interrupt; memory checks."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc
from types import SimpleNamespace

import psutil
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from threadpoolctl import threadpool_info, threadpool_limits

import kdpck
from kdpck._backend import ExecutionContext, memory, open_context
from kdpck._backend.config import current_config
from kdpck._search import radius

from ..fixtures import MODELS, X, Y, answers


def get_process_state():
    return threadpool_info(), threading.active_count(), current_config.get()


@pytest.mark.parametrize("name", MODELS)
def test_interrupted_fit_preserves_previous_model(rng, monkeypatch, name):
    """Raise KeyboardInterrupt after each task of the fit in turn."""
    model, X_refit = clone(MODELS[name]).set_params(n_jobs=2).fit(X, Y), rng.normal(size=(48, 3))
    attributes, original_map = dict(vars(model)), ExecutionContext.map
    tasks = SimpleNamespace(completed=0, interrupt_at=0)

    def map_until_interrupt(*arguments):
        for result in original_map(*arguments):
            yield result
            tasks.completed += 1
            if tasks.completed == tasks.interrupt_at:
                raise KeyboardInterrupt

    monkeypatch.setattr(ExecutionContext, "map", map_until_interrupt)
    clone(model).fit(X_refit, Y)
    assert tasks.completed
    with threadpool_limits(2):
        before = get_process_state()
        for task_number in range(1, tasks.completed + 1):
            tasks.completed, tasks.interrupt_at = 0, task_number
            with pytest.raises(KeyboardInterrupt):
                model.fit(X_refit, Y)
            assert vars(model).keys() == attributes.keys()
            assert all(vars(model)[key] is value for key, value in attributes.items())
        assert get_process_state() == before


def test_blas_limit_is_restored_while_traceback_is_retained(monkeypatch):
    """An interactive session retains the last traceback, and so its suspended generators."""
    iter_radius_pairs, model = radius.iter_radius_pairs, kdpck.NearestNeighbors().fit(X)
    model.radius_neighbors()

    def iter_until_interrupt(*arguments):
        tiles = iter_radius_pairs(*arguments)
        yield next(tiles)
        raise KeyboardInterrupt

    monkeypatch.setattr(radius, "iter_radius_pairs", iter_until_interrupt)
    with threadpool_limits(2):
        before = get_process_state()
        with pytest.raises(KeyboardInterrupt) as exc_info:
            model.radius_neighbors()
        assert get_process_state() == before
    assert exc_info.traceback


def test_interrupt_cancels_running_task():
    started, steps = threading.Event(), []

    def run_task(task_index):
        if threading.current_thread() is threading.main_thread():
            started.wait(20)
            raise KeyboardInterrupt
        for step in context.iter_until_cancelled(range(1000)):
            steps.append(step)
            started.set()
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), open_context(X, "cpu", n_jobs=2) as context:
        context.run(run_task, [0, 1])
    assert 0 < len(steps) < 1000


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
def test_sigint_does_not_wait_for_uncancellable_task():
    released, finished = threading.Event(), threading.Event()

    def run_task(task_index):
        if task_index:
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(20)
        finished.set()

    before = set(threading.enumerate())
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), open_context(X, "cpu", n_jobs=2) as context:
        context.run(run_task, [0, 1])
    signal.signal(signal.SIGINT, previous_handler)
    assert not finished.is_set()
    released.set()
    for thread in set(threading.enumerate()) - before:
        thread.join()


@pytest.mark.parametrize("name", MODELS)
def test_mutating_input_after_fit_does_not_change_model(backend, name):
    X_device, y_device = backend.to_device(X), backend.to_device(Y * 1.0)
    model = clone(MODELS[name]).fit(X_device, y_device)
    X_device[...], y_device[...] = 0.0, 7.0
    actual = answers(model)
    expected = answers(clone(model).fit(backend.to_device(X), backend.to_device(Y * 1.0)))
    for method in expected:
        assert_array_equal(actual[method], expected[method])


def test_repeated_fits_leak_no_memory_or_threads():
    models = [clone(model).set_params(n_jobs=2) for model in MODELS.values()]

    def fit_and_measure(n_rounds):
        for _ in range(n_rounds):
            for model in models:
                model.fit(X.copy(), Y)
        gc.collect()
        return sys.getallocatedblocks(), psutil.Process().memory_info().rss, get_process_state()

    allocations_before, rss_before, state_before = fit_and_measure(30)
    allocations_after, rss_after, state_after = fit_and_measure(1000 // len(models))
    assert allocations_after - allocations_before < 1000  # Fewer than one object for each fit.
    assert rss_after - rss_before < 2**23
    assert state_after == state_before


@pytest.fixture
def set_free_bytes(monkeypatch):
    """Return a function that sets the reported free memory; later allocations reduce it."""

    def patch_free_bytes(n_bytes):
        tracemalloc.start()
        monkeypatch.setattr(
            memory, "get_free_bytes", lambda _: n_bytes - tracemalloc.get_traced_memory()[0]
        )

    yield patch_free_bytes
    tracemalloc.stop()


def test_radius_memory_estimate_detects_small_dense_cluster(rng, set_free_bytes):
    X_train = rng.random((200_000, 2))
    X_train[1::40] = 0
    model = kdpck.NearestNeighbors(radius=1e-6).fit(X_train)
    model.radius_neighbors(X_train[:1])
    set_free_bytes(2**28)
    with pytest.raises(MemoryError, match=r"About \d\d,\d{3},\d{3} pairs"):
        model.radius_neighbors()


def test_underestimated_radius_search_raises_within_memory_limit(rng, monkeypatch, set_free_bytes):
    monkeypatch.setattr(radius, "_check_result_memory", lambda *_: None)
    model = kdpck.NearestNeighbors(radius=9, n_jobs=2).fit(rng.random((6000, 2)))
    model.radius_neighbors([[0, 0]])
    set_free_bytes(2e8)
    with pytest.raises(MemoryError, match=r"first .* pairs within this radius"):
        model.radius_neighbors()
    assert tracemalloc.get_traced_memory()[1] < 2e8


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_oversized_results_raise_under_address_space_limit():
    code = """
    import resource, numpy as np, psutil, kdpck
    X = np.random.default_rng(0).random((1_000_000, 2))
    neighbors = kdpck.NearestNeighbors(radius=2).fit(X)
    classifier = kdpck.KNeighborsClassifier().fit(X[:2000], np.arange(2000))
    neighbors.radius_neighbors(X[:1], 0.01)
    limit = psutil.Process().memory_info().vms + 2**31
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    for call in [
        lambda: kdpck.pairwise_distances(X),
        lambda: kdpck.pairwise_distances(X[:20_000]),
        lambda: kdpck.knn(X, 1000),
        lambda: kdpck.KDPC(n_neighbors=2000).fit(X),
        lambda: neighbors.radius_neighbors(),
        lambda: classifier.predict_proba(X[:200_000]),
    ]:
        try:
            call()
        except MemoryError as error:
            print(str(error).split("would need ")[1].split(" GB")[0])
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    environment = os.environ | {"OMP_NUM_THREADS": "2"}  # Threads reserve address space.
    required_gb = subprocess.check_output(command, text=True, env=environment, timeout=300).split()
    assert required_gb == ["8,000.0", "3.2", "16.0", "32.0", "32,000.0", "6.4"]
