"""Every public name has a complete numpydoc docstring, whose examples run."""

import doctest
import inspect
from pathlib import Path

import matplotlib
import pytest
from numpydoc.docscrape import NumpyDocString

import kdpck

matplotlib.use("agg")


def iter_public_objects():
    for module in kdpck, kdpck.metrics, kdpck.plot:
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value


OBJECTS = dict(iter_public_objects())
METHODS = {
    f"{name}.{method_name}": method
    for name, value in OBJECTS.items()
    if inspect.isclass(value)
    for method_name, method in inspect.getmembers(value, inspect.isfunction)
    if not method_name.startswith("_") and method.__module__.startswith("kdpck")
}


def list_documentation_errors(value):
    docstring = NumpyDocString(inspect.getdoc(value) or "")
    if inspect.isclass(value) and not hasattr(value, "fit"):
        return [] if docstring["Summary"] != [""] else ["no summary"]
    signature, errors = inspect.signature(value), []
    parameters = {name: x for name, x in signature.parameters.items() if name != "self"}
    documented = {entry.name: entry for entry in docstring["Parameters"]}
    if list(documented) != list(parameters):
        return [f"documents {list(documented)}, but takes {list(parameters)}"]
    for name, parameter in parameters.items():
        if not documented[name].desc:
            errors.append(f"{name} has no description")
        if parameter.default is not parameter.empty:
            default = f"default={parameter.default!r}".replace("'", '"')
            errors += [f"{name} lacks {default}"] * (default not in documented[name].type)
    returns_value = not inspect.isclass(value) and signature.return_annotation is not None
    if returns_value and not (docstring["Returns"] or docstring["Yields"]):
        errors.append("no Returns section")
    return errors


@pytest.mark.parametrize("name", OBJECTS | METHODS)
def test_parameters_defaults_and_returns_are_documented(name):
    assert list_documentation_errors((OBJECTS | METHODS)[name]) == []


def test_wrong_default_is_detected():
    def count_rows(limit=2) -> None:
        """Count.

        Parameters
        ----------
        limit : int, default=3
            The limit.
        """

    assert list_documentation_errors(count_rows) == ["limit lacks default=2"]


@pytest.mark.parametrize("name", OBJECTS)
def test_examples_and_see_also_are_present(name):
    docstring = NumpyDocString(inspect.getdoc(OBJECTS[name]))
    assert docstring["Examples"]
    assert docstring["See Also"]
    assert f":: {name}\n" in Path(__file__).with_name("api.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", [x for x in OBJECTS | METHODS if x.endswith((".fit", ".recut"))])
def test_fit_documents_its_errors(name):
    assert NumpyDocString(inspect.getdoc(METHODS[name]))["Raises"]


@pytest.mark.parametrize("name", OBJECTS | METHODS)
def test_docstring_examples_run(name):
    source = inspect.getdoc((OBJECTS | METHODS)[name])
    examples = doctest.DocTestParser().get_doctest(source, {}, name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples).failed == 0
