"""The seeding's choice of search route."""

from .._backend import Array, ExecutionContext
from .._backend.csr import CsrMatrix
from .._search import Index, Points, assign_to_centers

MIN_TREE_CENTERS = 2048
"""From this many centers, a tree that prunes assigns rows faster than products do."""


class SampleIndex(Index):
    """An index for one search. On a GPU it skips the tree, whose launches would dominate."""

    def prefers_tree(self, context: ExecutionContext, n_queries: int) -> bool:
        if self.n_rows <= context.tuning.max_treeless_sample_rows:
            return False
        return super().prefers_tree(context, n_queries)


def assign_labels(context: ExecutionContext, points: Points, centers: Array) -> Array:
    """Return what `assign_to_centers` does, in a time logarithmic in many narrow `centers`."""
    if isinstance(points.values, CsrMatrix):
        return assign_to_centers(context, points, centers)
    index, n_rows = SampleIndex(points._replace(values=centers)), points.values.shape[0]
    if index.n_rows >= MIN_TREE_CENTERS and index.prefers_tree(context, n_rows):
        return index.search(context.without_progress, 1, points).indices[:, 0]
    return assign_to_centers(context, points, centers)
