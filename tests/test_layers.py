"""The import graph and the backend independence that CONTRIBUTING.md describes."""

import ast
import graphlib
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import kdpck

LAYERS = [
    *("_backend", "_kernels", "_data", "_validation", "_preprocessing", "_search", "_peaks"),
    *("_kmeans", "_protocols", "_dask", "_execution", "_estimators"),
]
ROOT = Path(kdpck.__file__).parent
BACKEND_TEST = re.compile(
    r"\bis (not )?np\b|\bon_gpu\b|\bis_(cupy|torch|numpy)_|isinstance\([^)]*np\.ndarray|[=!]= HOST"
)


def read_modules():
    """Return each module's package and source, by module name."""
    paths = {
        path: path.relative_to(ROOT.parent).with_suffix("").parts for path in ROOT.rglob("*.py")
    }
    return {
        ".".join(parts).removesuffix(".__init__"): (".".join(parts[:-1]), path.read_text("utf-8"))
        for path, parts in paths.items()
    }


MODULES = read_modules()


def get_layer_index(module):
    name = [*module.split("."), ""][1]
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def iter_imports(package, source):
    """Yield the modules that `source` imports, including those imported inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            submodules = (f"{module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else module for name in submodules)


def find_upward_imports(module, package, source):
    internal = (name for name in iter_imports(package, source) if name in MODULES)
    return [name for name in internal if get_layer_index(name) > get_layer_index(module)]


def sort_modules(modules):
    graph = {name: set(iter_imports(*module)) - {name} for name, module in modules.items()}
    return list(graphlib.TopologicalSorter(graph).static_order())


def test_no_module_imports_a_higher_layer():
    assert [name for name, x in MODULES.items() if find_upward_imports(name, *x)] == []


@pytest.mark.parametrize(
    "source", ["from .._estimators import base", "import kdpck", "from .. import knn"]
)
def test_upward_import_is_detected(source):
    assert find_upward_imports("kdpck._search.knn", "kdpck._search", source)


def test_import_graph_has_no_cycle():
    assert MODULES.keys() <= set(sort_modules(MODULES))


def test_cycle_through_a_function_level_import_is_detected():
    cyclic = {"kdpck._dask.graph": ("kdpck._dask", "def run():\n    from .index import DaskIndex")}
    with pytest.raises(graphlib.CycleError):
        sort_modules(MODULES | cyclic)


def test_only_the_dask_layer_imports_dask():
    importers = {
        name.split(".")[1]
        for name, module in MODULES.items()
        if any(x.split(".")[0] in ("dask", "distributed") for x in iter_imports(*module))
    }
    assert importers == {"_dask"}


@pytest.mark.parametrize("layer", ["_search", "_peaks", "_kmeans"])
def test_algorithms_do_not_test_the_backend(layer):
    sources = {name: x for name, (_, x) in MODULES.items() if name.startswith(f"kdpck.{layer}")}
    assert sources
    assert [name for name, source in sources.items() if BACKEND_TEST.search(source)] == []


@pytest.mark.parametrize("source", ["if xp is np:", "context.device.on_gpu", "is_torch_array(x)"])
def test_backend_test_is_detected(source):
    assert BACKEND_TEST.search(source)


def test_estimators_are_thin():
    sources = "".join(x for name, (_, x) in MODULES.items() if name.startswith("kdpck._estimators"))
    assert "is_dask" not in sources
    assert "locals()" not in sources
    for estimator in (x for x in vars(kdpck).values() if hasattr(x, "fit")):
        private_bases = [x for x in estimator.__mro__ if x.__module__.startswith("kdpck._")]
        mixins = [x for x in private_bases if x.__name__.endswith("Mixin")]
        assert 1 <= len(private_bases) - len(mixins) <= 2, estimator
        assert not any("__init__" in vars(mixin) for mixin in mixins)


def test_import_loads_no_optional_or_slow_package():
    code = "import sys, kdpck; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "kdpck.plot" in loaded
    assert not {"cupy", "dask", "matplotlib", "numba", "torch", "triton"}.intersection(loaded)
