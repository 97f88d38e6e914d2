"""Time the import, the first fit and the first prediction, each in a new process."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from .race import Report, format_duration

SCRIPT = """
import pickle, time
import sklearn.cluster, sklearn.datasets, sklearn.neighbors
X, y = sklearn.datasets.load_{dataset}(return_X_y=True)
start = time.perf_counter()
import kdpck
import_seconds = time.perf_counter() - start
{setup}
start = time.perf_counter()
{statement}
print(import_seconds, time.perf_counter() - start)
{teardown}
"""
MODELS = [
    ("KDPCKMeans(3)", "iris"),
    ("KDPCKMeans(10)", "digits"),
    ("KDPC()", "digits"),
    ("KNeighborsClassifier()", "digits"),
]
BATCH_SIZE = 30


def _time_script(directory: str, dataset: str, *code: str) -> list[float]:
    """Return the seconds of the import and of the statement. Numba's cache starts empty."""
    setup, statement, teardown = code
    script = SCRIPT.format(dataset=dataset, setup=setup, statement=statement, teardown=teardown)
    environment = os.environ | {"NUMBA_CACHE_DIR": directory}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    return [float(word) for word in output.split()]


def startup(report: Report, options: Namespace) -> None:
    rows = []
    for model, dataset in MODELS:
        with tempfile.TemporaryDirectory() as directory:
            path = repr(str(Path(directory, "model.pickle")))
            save = f"pickle.dump(model, open({path}, 'wb'))"
            load = f"model = pickle.load(open({path}, 'rb'))"
            fit, predict = f"model = kdpck.{model}.fit(X, y)", f"model.predict(X[:{BATCH_SIZE}])"
            import_seconds, fit_seconds = _time_script(directory, dataset, "", fit, save)
            predict_seconds = _time_script(directory, dataset, load, predict, "")[1]
        report.check_target(
            f"{model} on {dataset}: start-up",
            import_seconds <= 0.3 and fit_seconds <= 1 and predict_seconds <= 0.1,
        )
        rows.append(
            {
                "Model": f"`{model}` on {dataset}",
                "`import kdpck`": format_duration(import_seconds),
                "First `fit` after installing": format_duration(fit_seconds),
                f"First `predict`, {BATCH_SIZE} rows": format_duration(predict_seconds),
            }
        )
    report.table("Start-up", rows)
