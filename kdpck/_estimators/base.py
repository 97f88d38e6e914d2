"""The base of every estimator: its executor, its fitted attributes and its pickled state."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._backend import Device, ExecutionContext, get_namespace
from .._backend.csr import is_cupy_sparse
from .._backend.device import HOST
from .._backend.transfer import is_numeric_array
from .._data.distance_table import is_precomputed
from .._execution.fitted_index import LocalIndex
from .._execution.precomputed import PrecomputedFittedIndex
from .._execution.select import drop_lazy_values, get_executor
from .._preprocessing.preprocessor import Preprocessor, supports_sparse
from .._protocols import ExecutionOptions, Executor, FittedIndex
from .._validation.features import FeatureSchema
from .._validation.sparse import export_sparse, is_sparse, wrap_csr

FORMAT = 3
"""The version of the pickled state, which docs/saving.md describes."""


class Estimator(BaseEstimator):
    """A scikit-learn estimator that runs on any backend.

    One that searches its training rows stores `training_rows_` and `_fitted_index`.
    """

    backend: str
    n_jobs: int | None
    verbose: bool | int

    def _get_executor(self, *inputs: Any) -> Executor:
        return get_executor(
            ExecutionOptions(self.backend, self.n_jobs, bool(self.verbose)), *inputs
        )

    def _check_fitted(self) -> None:
        if "n_features_in_" not in self.__dict__:  # scikit-learn's check takes as long as a query.
            check_is_fitted(self)

    def _get_schema(self) -> FeatureSchema:
        self._check_fitted()
        return FeatureSchema.from_attributes(type(self).__name__, self.__dict__)

    def _build_index(
        self, executor: Executor, context: ExecutionContext, X: Any, metric: Any, normalize: Any
    ) -> tuple[FittedIndex, dict[str, Any]]:
        """Index `X`. Also returns the attributes to store."""
        index: FittedIndex
        if is_precomputed(metric):
            index, attributes = PrecomputedFittedIndex.fit(
                context, X, type(self).__name__, normalize
            )
        else:
            index, attributes = executor.build_index(
                context, X, type(self).__name__, metric, normalize
            )
        rows = export_sparse(index.training_rows)
        return index, attributes | {"training_rows_": rows, "_fitted_index": index}

    def _open_index(self, X: Any) -> tuple[FittedIndex, Executor]:
        """Return the fitted index, and the executor for querying it with `X`."""
        self._check_fitted()
        if (index := self.__dict__.get("_fitted_index")) is None:
            raise ValueError(
                f"This {type(self).__name__} was fitted on a Dask collection, which was not saved "
                "with it, and this method needs the training rows. Call fit again."
            )
        return index, self._get_executor(X, index.training_rows)

    def _store(self, context: ExecutionContext, attributes: dict[str, Any]) -> None:
        """Replace all fitted attributes at once, so that a failed fit changes nothing."""
        parameters = {
            name: value for name, value in self.__dict__.items() if not name.endswith("_")
        }
        self.__dict__ = parameters | _transfer_attributes(attributes, context.output_device)

    def _update(self, context: ExecutionContext, changes: dict[str, Any]) -> None:
        """Replace some attributes at once."""
        self.__dict__ = self.__dict__ | _transfer_attributes(changes, context.output_device)

    def __sklearn_tags__(self) -> Any:
        tags, metric = super().__sklearn_tags__(), getattr(self, "metric", "euclidean")
        is_normalized = getattr(self, "normalize", False)
        tags.input_tags.sparse = not is_normalized and supports_sparse(
            metric, getattr(self, "p", 2)
        )
        if is_precomputed(metric):
            tags.input_tags.pairwise = tags.input_tags.positive_only = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        attributes = drop_lazy_values(self.__dict__)
        attributes.pop("_fitted_index", None)
        if is_cupy_sparse(attributes.get("training_rows_")):
            attributes["training_rows_"] = attributes["training_rows_"].get()
        return {"format": FORMAT, "attributes": _transfer_attributes(attributes, HOST)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ValueError(
                f"This model was saved in format {state['format']}, and this kdpck reads "
                f"formats up to {FORMAT}. Upgrade kdpck to open it."
            )
        self.__dict__ = attributes = dict(state["attributes"])
        if is_precomputed(attributes.get("effective_metric_")):
            arguments = self.training_rows_, self._get_schema(), attributes.get("training_indices_")
            self._fitted_index: FittedIndex = PrecomputedFittedIndex(*arguments)
        elif "training_rows_" in attributes:
            preprocessor, rows = Preprocessor.from_attributes(attributes), self.training_rows_
            rows = wrap_csr(rows) if is_sparse(rows) else rows
            self._fitted_index = LocalIndex(rows, preprocessor, self._get_schema())


def _transfer_attributes(attributes: dict[str, Any], device: Device) -> dict[str, Any]:
    """Transfer the numeric arrays, except float64 ones that `device` would round."""
    return attributes | {
        name: device.transfer(x)
        for name, x in drop_lazy_values(attributes).items()
        if is_numeric_array(x) and (device.supports_float64 or x.dtype != get_namespace(x).float64)
    }
