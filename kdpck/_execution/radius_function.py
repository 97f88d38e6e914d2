"""Apply a reducer to the training rows within a radius of each query."""

from typing import Any, NamedTuple

from .._backend import ExecutionContext
from .._protocols import Executor
from .._search.radius import RadiusQuery, widen_float32_radius
from .._search.radius_predict import RadiusMean, RadiusVote


class RadiusFunction(NamedTuple):
    """Implements `RowFunction`, for a `LocalIndex`."""

    fitted_index: Any
    radius: float
    reducer: RadiusVote | RadiusMean

    def run(self, executor: Executor, X: Any) -> Any:
        """If `X` is None, the queries are the training rows."""
        if X is not None:
            return executor.map_rows(self, X)
        with executor.open_context(self.fitted_index.training_rows) as context:
            return self(context, None)

    def __call__(self, context: ExecutionContext, X: Any) -> Any:
        index, queries, converter, dtype = self.fitted_index.prepare_queries(context, X)
        radius = widen_float32_radius(self.radius) if dtype == context.xp.float32 else self.radius
        return self.reducer(context, RadiusQuery(index, queries, radius, converter))

    def get_output_spec(self, context: ExecutionContext, meta: Any) -> Any:
        self.fitted_index.schema.check(context, meta)
        return self.reducer.get_output_spec()
