"""The thresholds and tile sizes that select algorithms, for each kind of device.

Each field's description starts with its unit. *Work* is the size measure that the
description gives, roughly multiply-adds; ``n`` and ``d`` are the rows and features of the
data, and ``m`` the queries.

No value has a recorded parameter sweep, so all are estimates. Where a description names
a suite of ``python -m bench``, the figures in ``docs/benchmarks.md`` were measured with
the NumPy value in effect. The values of `DEVICE_PROFILE` have not been timed on a GPU.

No value changes which neighbors are returned. Those marked *summation order* change
the rounding of sums, so they must not depend on `n_jobs` or `working_memory`.
"""

from typing import NamedTuple

UNLIMITED = 2**120
"""Exceeds every size, even after a division or a square root."""


class TuningProfile(NamedTuple):
    """The tuning values of one kind of device. The defaults are NumPy's."""

    max_tile_bytes: int = 4 * 2**20
    """Bytes of temporaries in a tile. NumPy is fastest on tiles that stay in cache."""
    max_one_hot_values: int = 2**22
    """Array elements up to which `sum_by_group` is one matrix product. Unused on NumPy;
    summation order."""
    max_one_hot_work: int = 2**28
    """Multiply-adds of that product. Unused on NumPy; summation order."""

    # The choice of search algorithm (suites: knn, wide).
    max_brute_force_work: int = 2**21
    """Work, ``(m + 16) * n * (d + 32)``, up to which no index is built."""
    max_insertion_neighbors: int = 128
    """Neighbors up to which insertion into sorted lists always beats ranking every row."""
    min_tree_query_work: int = 2048
    """Work, ``m * (d + 16)``, below which the queries cost less than building a tree."""
    always_tree_features: int = 4
    """Features up to which the tree is used without a probe."""
    min_tree_probe_rows: int = 1024
    """Rows below which products are used without a probe."""
    tree_visit_cost: int = 16
    """Rows of a matrix product that cost as much as one row visited in the tree."""
    tree_visit_cost_per_feature: int = 0
    """The same, for each feature: on tensor cores, more features add little to a product."""
    candidate_list_work: int = 2**20
    """Work, ``n * (d + 9)``, that costs as much as one query's candidate list."""
    min_deduplication_pairs: int = 2**24
    """Pairs, ``m * n * max(1, d // 16)``, above which the data is sampled for duplicates."""
    min_deduplication_queries: int = 256
    """Queries above which the data is sampled for duplicates."""
    min_probed_queries: int = 2048
    """Queries in one search from which a probe checks that cells and int8 rows certify them."""
    min_layout_queries: int = 256
    """Queries, over the life of an index, from which its rows are ordered by cell and encoded."""
    min_basis_queries: int = 2048
    """Queries, over the life of an index, from which principal components are tried."""
    min_cell_search_rows: int = 4096
    """Rows from which well-separated clusters are searched one by one."""
    exact_integer_products: bool = True
    """Whether small integers have exact products, and ties keep the order of their tiles."""
    min_threshold_neighbors: int = 40
    """Neighbors from which candidate lists start from sampled thresholds."""
    min_threshold_rows_per_neighbor: int = 32
    """Rows for each neighbor above which they do."""
    max_threshold_work_per_neighbor: int = 2**17
    """Work, ``n * (d + 9) / k``, below which they do."""

    # Search by matrix products (suites: knn, wide).
    extra_candidates: int = 5
    """Candidates listed beyond `k`."""
    neighbors_per_extra_candidate: int = 8
    """Neighbors for which one more candidate is listed."""
    product_tile_work: int = 2**31
    """Work, ``rows**2 * (d + 16)``, of one task."""
    min_parallel_product_work: int = 2**24
    """Work, ``m * n * (d + 16)``, of the smallest task that is split off for another thread."""
    widen_product_tiles: bool = True
    """Whether a task with few queries takes more rows, to keep its work constant."""
    retry_tile_rows: int | None = 2048
    """Uncertified queries that are searched again together. None fills the memory budget."""

    # The k-d tree (suites: knn, wide, threads).
    min_parallel_tree_values: int = 2**15
    """Array elements, ``n * d``, from which a tree is built by several threads."""
    max_subtree_values: int = 2**18
    """Array elements of a subtree that one task builds from a copy of its rows, in cache."""
    min_subtree_rows: int = 2**12
    """Rows of such a subtree."""
    min_subtree_count: int = 12
    """Such subtrees, so that they keep the threads busy."""
    max_tree_tile_work: int = 2**17
    """Work, ``queries * d**2``, of one task. Ctrl-C cannot interrupt a kernel."""
    min_tree_tile_rows: int = 1024
    """Queries in one task."""
    max_unsorted_query_values: int = 1024
    """Array elements, ``m * d``, up to which the queries are one task, in their own order."""
    min_sparse_tree_tile_values: int = 1024
    """Array elements, ``queries * d``, in one task of queries too sparse to visit the same
    leaves."""
    tasks_per_thread: int = 4
    """Tasks for each thread in a tree search, where the limits on their size allow."""

    # Search within a radius (suite: wide).
    radius_tile_rows: int | None = 1024
    """Queries in one task. None fills the memory budget."""
    sort_radius_queries: bool = True
    """Whether a tree search takes its queries in spatial order, and in larger tasks."""
    max_radius_tree_tile_work: int = 2**18
    """Work, ``queries * d**2``, of such a task."""
    max_radius_tree_tile_rows: int = 2**14
    """Queries in such a task."""
    dense_pair_bytes: int | None = 8
    """Bytes budgeted for each pair of a dense tile. None budgets for every pair to match."""

    # Distance matrices (suite: wide).
    max_unmirrored_features: int = 64
    """Features up to which computing a symmetric entry costs less than copying it."""
    mirrored_tile_rows: int = 256
    """Rows, and columns, of a tile that is also copied to its transpose."""
    max_distance_tile_columns: int = 2**14
    """Columns of any other tile."""
    distance_tile_alignment: int = 32
    """Columns to a multiple of which a tile is rounded up."""
    distance_tile_work: int = 2**25
    """Work, ``rows * columns * (d + 32)``, of one task."""
    min_distance_tile_rows: int = 128
    """Rows of one task."""

    # K-means (suites: lloyd, fit).
    max_direct_assign_work: int = 2**17
    """Work, ``rows * (d + 4) * n_centers``, up to which labels come from exact distances alone."""
    min_reassigned_fraction: float = 0
    """Fraction of the rows that are uncertified, from which another float32 transform is
    tried before float64."""
    assign_tile_work: int = 2**27
    """Work, ``rows * (d + 4) * (n_centers + 32)``, of one task. Summation order."""
    assign_tile_rows: tuple[int, int] = 4096, 65536
    """Rows of that task, at least and at most. Summation order."""
    max_assign_tile_rows: int = 2**17
    """Rows to which large data enlarges that task. Summation order."""
    split_cluster_sums: bool = True
    """Whether sums by cluster are split into tasks. Summation order."""
    trial_tile_work: int = 2**12
    """Work, ``segments * (d + 16)``, of one task that scores k-means++ trial centers."""
    projected_candidate_cost: float = 100
    """Multiply-adds that one feature of a projected candidate costs in the portable kernel."""
    uses_host_blas: bool = True
    """Whether matrix products run on the host's BLAS, whose threads must be limited."""
    projection_tile_rows: int | None = 512
    """Rows projected in one task. None uses `projection_tile_values`. Summation order."""
    projection_tile_values: int = 2**24
    """Array elements projected in one task. Unused on NumPy; summation order."""
    silhouette_tile_rows: int = 512
    """Rows, and columns, of a tile of a silhouette's distances. Summation order."""
    max_dense_graph_centers: int = 96
    """Centers up to which all their pairs are ranked, in fewer launches than a search."""
    max_treeless_sample_rows: int = 0
    """Rows up to which a seeding sample is searched without a tree."""

    # Density peaks (suite: peaks).
    max_host_clusters: int = 0
    """Clusters up to which merging moves to the host, since its rounds are short."""
    min_border_tile_rows: int = 2048
    """Rows whose links between basins one task sums. Summation order."""
    max_border_tiles: int = 512
    """Tasks among which large data splits those links. Summation order."""
    gaussian_tile_rows: int = 256
    """Rows, and columns, of a tile of the classic Gaussian density. Summation order."""


NUMPY_PROFILE = TuningProfile()

DEVICE_PROFILE = TuningProfile(
    max_tile_bytes=UNLIMITED,
    always_tree_features=8,
    tree_visit_cost=0,
    tree_visit_cost_per_feature=8,
    min_threshold_neighbors=UNLIMITED,
    # Tensor cores give looser bounds, and the fallback to the tree is expensive.
    extra_candidates=8,
    neighbors_per_extra_candidate=2,
    product_tile_work=UNLIMITED,
    min_parallel_product_work=UNLIMITED,
    min_cell_search_rows=UNLIMITED,
    exact_integer_products=False,
    widen_product_tiles=False,
    retry_tile_rows=None,
    max_subtree_values=0,
    max_tree_tile_work=UNLIMITED,
    min_tree_tile_rows=UNLIMITED,
    max_unsorted_query_values=0,
    max_direct_assign_work=0,
    min_reassigned_fraction=1 / 16,
    min_deduplication_pairs=2**26,
    min_sparse_tree_tile_values=UNLIMITED,
    radius_tile_rows=None,
    sort_radius_queries=False,
    dense_pair_bytes=None,
    max_unmirrored_features=UNLIMITED,
    max_distance_tile_columns=UNLIMITED,
    distance_tile_alignment=1,
    distance_tile_work=UNLIMITED,
    assign_tile_rows=(2**24, 2**24),
    max_assign_tile_rows=2**24,
    split_cluster_sums=False,
    trial_tile_work=UNLIMITED,
    projected_candidate_cost=float("inf"),
    uses_host_blas=False,
    projection_tile_rows=None,
    max_dense_graph_centers=512,
    max_treeless_sample_rows=2**14,
    max_host_clusters=2048,
    min_border_tile_rows=2**17,
    max_border_tiles=16,
)
"""For array libraries other than NumPy: each call is expensive, so tiles fill the budget."""

GPU_PROFILE = DEVICE_PROFILE._replace(gaussian_tile_rows=8192, silhouette_tile_rows=4096)
