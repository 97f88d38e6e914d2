"""The array calls and host reads of `KDPC`'s stages do not grow with the row count."""

import pytest

import kdpck
from kdpck._estimators import kdpc
from kdpck._peaks import hierarchy, merging, paper
from kdpck._search import Index

from ..backend.test_launches import count_calls
from ..conftest import override_tuning

pytestmark = pytest.mark.only_on("torch")

STAGES = {
    "robust": [
        (hierarchy, "find_distinct_rows"),
        (hierarchy, "group_by_grid"),
        (hierarchy, "group_near_duplicates"),
        (hierarchy, "find_nearest_denser"),
        (hierarchy, "build_basin_graph"),
        (merging, "_merge_round"),
        (hierarchy, "estimate_dimension"),
        (hierarchy, "describe_neighborhoods"),
        (kdpc, "cut_hierarchy"),
    ],
    "paper": [
        (paper, "compute_paper_density"),
        (paper, "find_nearest_denser"),
        (paper, "_merge_peaks"),
    ],
}


@pytest.mark.parametrize("variant", STAGES)
def test_stage_launches_are_bounded(backend, rng, monkeypatch, variant):
    """Searches are excluded. Pointer jumping and segment sums add a round for each doubling."""
    import torch

    def exclude_from_count(function):
        def run(*arguments, **options):
            with torch._C.DisableTorchFunction():
                return function(*arguments, **options)

        return run

    def record_count(name, function):
        def run(*arguments):
            results = []
            counts[-1].setdefault(name, count_calls(lambda: results.append(function(*arguments))))
            return results[0]

        return run

    monkeypatch.setattr(Index, "prefers_tree", lambda *_: False)
    override_tuning(monkeypatch, max_host_clusters=100)
    monkeypatch.setattr(Index, "search", exclude_from_count(Index.search))
    for owner, name in STAGES[variant]:
        monkeypatch.setattr(owner, name, record_count(name, getattr(owner, name)))
    counts = []
    for row_count in 1000, 4000:
        counts.append({})
        X = backend.to_device(rng.random((row_count, 2), "f4"))
        with kdpck.config_context(working_memory=4096):
            kdpck.KDPC(3, n_neighbors=6, variant=variant).fit(X)
    small, large = counts
    assert len(large) == len(STAGES[variant])
    for stage in large:
        assert 0 < large[stage]["calls"] <= small[stage]["calls"] + 40, stage
        assert large[stage]["reads"] <= small[stage]["reads"] + 3 <= 33, stage
