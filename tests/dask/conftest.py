"""A local cluster of two worker processes, bound to the loopback interface."""

from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("distributed") and find_spec("zarr") else ["test_*.py"]


@pytest.fixture(scope="package")
def cluster():
    import dask

    from .tools import start_local_client

    settings = {
        # On a busy machine, a worker that was killed is slow to restart.
        "distributed.deploy.lost-worker-timeout": "5 minutes",
        "distributed.worker.profile.enabled": False,
    }
    with dask.config.set(settings), start_local_client(memory_limit="2GB") as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=120)
    return cluster
