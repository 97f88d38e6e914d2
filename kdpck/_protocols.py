"""The interfaces through which estimators run their work, wherever the data is."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ._backend import Array, ExecutionContext
from ._data.dataset import ChunkedDataset
from ._data.points import DistanceConverter, Points
from ._search.index import NeighborIndex
from ._search.predict import NeighborReducer
from ._search.radius import RadiusNeighbors

Validator = Callable[[ExecutionContext, Any], Points]


class ExecutionOptions(NamedTuple):
    backend: str
    n_jobs: int | None = None
    verbose: bool = False


class RowFunction(Protocol):
    """A picklable function whose results have one row for each row of its input."""

    def __call__(self, context: ExecutionContext, X: Any) -> Any:
        """Return an array, or a tuple or list of arrays, on the output device."""

    def get_output_spec(self, context: ExecutionContext, meta: Any) -> Any:
        """Validate a row like those of the input; return the results for zero rows, in NumPy."""


class FittedIndex(Protocol):
    """An estimator's training rows and their search structures. Pass None to query those rows."""

    @property
    def training_rows(self) -> Any: ...

    def get_index(self, context: ExecutionContext) -> tuple[Any, DistanceConverter]:
        """Return the `NeighborIndex` of the preprocessed training rows."""

    def query(self, executor: "Executor", X: Any, k: int, reducer: NeighborReducer) -> Any:
        """Apply `reducer` to the `k` nearest training rows of each query."""

    def query_radius(self, executor: "Executor", X: Any, radius: float) -> RadiusNeighbors: ...


class Executor(Protocol):
    """Runs work on one kind of input: in-memory and streamed arrays, or Dask collections."""

    @property
    def options(self) -> ExecutionOptions: ...

    @property
    def is_lazy(self) -> bool:
        """Whether row-by-row results are Dask arrays."""

    def open_context(self, X: Any) -> AbstractContextManager[ExecutionContext]: ...

    def make_meta(self, X: Any, name: str = "X") -> Any:
        """Return an object with the columns of `X` that can be validated without computing it."""

    def load_dataset(
        self, context: ExecutionContext, X: Any, sample_weight: Any, validate: Validator
    ) -> tuple[ChunkedDataset, float]:
        """Return validated rows and weights, and the scale by which the weights were divided.

        `validate` receives all of `X` if that is loaded whole, and otherwise one row.
        """

    def load_classes(self, y: Any, n_samples: int) -> tuple[list[Array], Array]:
        """Return the sorted classes of each output, and class indices of shape (n, outputs)."""

    def load_targets(self, y: Any, n_samples: int) -> tuple[Array, int]:
        """Return regression targets of shape (n, outputs), and the number of axes of `y`."""

    def build_index(
        self, context: ExecutionContext, X: Any, estimator_name: str, metric: Any, normalize: Any
    ) -> tuple[FittedIndex, dict[str, Any]]:
        """Index `X`. Also returns the fitted attributes that describe it."""

    def index_dataset(self, context: ExecutionContext, dataset: Any) -> NeighborIndex:
        """Index a result of `load_dataset`."""

    def map_rows(self, func: RowFunction, X: Any, chunk_sizes: Sequence[int] = ()) -> Any:
        """Apply `func` to each chunk of `X`. `chunk_sizes` are those of a Dask `X`, if known."""

    def query_radius(self, index: Any, X: Any, radius: float) -> RadiusNeighbors:
        """Search a `LocalIndex` within `radius` of each row of `X`."""

    def query_knn(self, X: Any, queries: Any, k: int, metric: Any) -> tuple[Array, Array]:
        """Implement `kdpck.knn`."""

    def compute_density(self, X: Any, n_neighbors: Any) -> Array:
        """Implement `kdpck.local_density`."""


def list_outputs(result: Any) -> list[Array]:
    """Return the arrays in the result of a `RowFunction`."""
    return list(result) if isinstance(result, tuple | list) else [result]


def pack_outputs(template: Any, arrays: Sequence[Array]) -> Any:
    """Invert `list_outputs`, given a result of the same structure."""
    return type(template)(arrays) if isinstance(template, tuple | list) else arrays[0]
