"""Checks against the installed CuPy and Triton that need no GPU."""

import ast
import inspect
import json
import subprocess
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

import kdpck

pytestmark = [pytest.mark.only_on("interpreter"), pytest.mark.usefixtures("backend")]

PACKAGE_DIRECTORY = Path(kdpck.__file__).parent
PRODUCT_KERNELS = {"candidates_kernel", "assign_kernel"}
COUNTER_KERNELS = {"update_bounds_kernel", "reassign_kernel"}
KERNELS = (
    PRODUCT_KERNELS
    | COUNTER_KERNELS
    | {
        "distances_kernel",
        "paired_distances_kernel",
        "top_k_kernel",
        "encode_sort_keys_kernel",
        "decode_sort_keys_kernel",
        "knn_kernel",
        "pack_kernel",
        "cluster_sums_kernel",
        "group_statistics_kernel",
    }
)


@pytest.mark.parametrize(
    ("architecture", "shared_bytes", "product"),
    [(80, 48 * 2**10, "HMMA"), (90, 99 * 2**10, "HGMMA")],
)
def test_kernels_compile_and_launch(monkeypatch, architecture, shared_bytes, product):
    """Every GPU since Ampere has 99 KiB. Under a lower limit, fewer pipeline stages are used."""
    monkeypatch.delenv("TRITON_INTERPRET")
    command = [sys.executable, "-Werror::UserWarning", "-m", "tests.kernels.dry_launch"]
    command += str(architecture), str(shared_bytes)
    launches = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    for library in "cupy", "torch":
        assert {x["kernel"] for x in launches if x["stream"] == library} == KERNELS
    for launch in launches:
        kernel, opcodes = launch["kernel"], launch["opcodes"]
        assert launch["shared"] <= shared_bytes
        assert launch["stack"] <= 256, f"{kernel} spills its registers"
        if kernel in PRODUCT_KERNELS:
            (instruction,) = opcodes
            assert instruction.startswith(product)
            assert instruction.endswith(".F32"), "float16 products, summed in float32"
        elif kernel in COUNTER_KERNELS:
            assert opcodes == ["ATOMG"], "the only atomic is the counter"
        elif kernel != "group_statistics_kernel" and not launch["has_sqrt"]:
            # Division and square roots are implemented with DFMA.
            assert not opcodes, "exact results allow no fused multiply-add and no atomics"


def find_usages(source):
    """Yield the library, names and call, if any, of each ``xp.name`` and ``cupy.name``."""
    nodes = list(ast.walk(ast.parse(source)))
    calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        names, base = [], node
        while isinstance(base, ast.Attribute):
            names.insert(0, base.attr)
            base = base.value
        names.insert(0, getattr(base, "id", None))
        if names[0] == "cupy" and names[1:]:
            yield "cupy", names[1:], calls.get(node)
        elif names[-2:-1] == ["xp"]:
            yield "array_api_compat.cupy", names[-1:], calls.get(node)


def check_usage(library, names, call):
    cupy, function = import_module("cupy"), reduce(getattr, names, import_module(library))
    if call is None or any(isinstance(x, ast.Starred) for x in call.args):
        return
    keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
    if isinstance(function, cupy.ufunc):
        assert len(call.args) == function.nin
        assert not keywords
    elif inspect.isfunction(function) or keywords:
        # array-api-compat passes the keywords that it does not know on to CuPy.
        forwarded = inspect.signature(function).bind(*call.args, **keywords).arguments.get("kwargs")
        if forwarded:
            inspect.signature(getattr(cupy, names[-1])).bind_partial(**forwarded)


def test_cupy_has_every_name_and_keyword_in_the_source():
    seen = set()
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        for library, names, call in find_usages(path.read_text(encoding="utf-8")):
            seen.add(names[-1])
            try:
                check_usage(library, names, call)
            except (AssertionError, AttributeError, TypeError) as error:
                pytest.fail(f"{path}: {'.'.join(names)}: {error!r}")
    assert {"searchsorted", "float16", "get_current_stream"} <= seen


@pytest.mark.parametrize(
    "source",
    [
        "context.xp.top_k(x, 3)",
        "cupy.cuda.get_stream()",
        "xp.take(x, i, mode='clip')",
        "xp.sort(x, order='a')",
        "xp.minimum(a, b, where=c)",
    ],
)
def test_unsupported_cupy_usage_is_detected(source):
    with pytest.raises((AssertionError, AttributeError, TypeError)):
        [check_usage(*usage) for usage in find_usages(source)]
