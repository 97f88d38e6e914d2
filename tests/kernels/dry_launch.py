"""Compile every Triton kernel and launch it on a mock driver that records the launches.

``python -m tests.kernels.dry_launch 90 65536`` prints, as JSON, the record for sm_90 with that many
bytes of shared memory. The arguments are real CuPy arrays over host memory, so only the
driver differs from a GPU.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import cupy
import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

import kdpck
from kdpck._backend import open_context
from kdpck._kernels import CandidateLists, NeighborFilter, gpu
from kdpck._kernels.gpu.launch import Strided
from kdpck._kernels.structures import DistanceEpilogue
from kdpck._search import Points
from kdpck._search.kdtree import add_ranks, build_tree

from .launch_patch import patch_launch


def make_recording_driver(architecture, shared_bytes, record):
    def load_binary(name, binary, *_):
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(binary)
            tools = triton.knobs.nvidia
            code = subprocess.check_output([tools.nvdisasm.path, file.name], text=True)
            usage = subprocess.check_output([tools.cuobjdump.path, "-res-usage", file.name])
        registers, stack = map(int, re.search(rb"REG:(\d+) STACK:(\d+)", usage).groups())
        opcodes = sorted(set(re.findall(r"\b(?:HG?MMA[\w.]*|DFMA|ATOM\w*|REDG?)\b", code)))
        info = {"kernel": name, "registers": registers, "stack": stack, "opcodes": opcodes}
        info["has_sqrt"] = "MUFU.RSQ64H" in code
        return name, info, registers, stack, 1024

    def make_launcher(source, metadata):
        def run(x, y, z, stream, info, _metadata, _details, _enter, _exit, *arguments):
            assert len(arguments) == len(source.signature)
            record.append(info | {"stream": stream, "shared": metadata.shared})

        return run

    return SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: "torch",
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        launcher_cls=make_launcher,
        utils=SimpleNamespace(
            load_binary=load_binary,
            get_device_properties=lambda _: {"max_shared_mem": shared_bytes},
        ),
    )


def as_cupy(x):
    if isinstance(x, tuple):
        return (Strided._make if isinstance(x, Strided) else tuple)(map(as_cupy, x))
    if not isinstance(x, torch.Tensor):
        return x
    memory = cupy.cuda.UnownedMemory(x.data_ptr(), x.untyped_storage().nbytes(), x, device_id=0)
    pointer, host = cupy.cuda.MemoryPointer(memory, 0), x.numpy()
    return cupy.ndarray(host.shape, host.dtype, pointer, host.strides)


def call_each_primitive(d, dtype, k, has_ranks):
    X, indices = torch.rand(256, d, dtype=dtype), torch.arange(256)
    with kdpck.config_context(kernels="portable"), open_context(X, "auto") as context:
        kernels, transform = gpu.GpuKernels(context), Points(X, 1.0).make_transform(X)
        tree, allowed, rank_filter = build_tree(context, X), NeighborFilter(skip=indices), None
        if has_ranks:
            tree, allowed = add_ranks(context, tree, indices), NeighborFilter(below=indices)
            rank_filter = indices, indices
        bounds, out = torch.zeros(256, 2 * k), torch.empty(256, 256, dtype=dtype)
        lists, anchors = CandidateLists(bounds, bounds.long(), 0), X.double()
        kernels.compute_sq_distances(X, X)
        kernels.compute_paired_sq_distances(X, indices, X, indices)
        kernels.query_tree_knn(tree.add_float32_arrays(), tree.columns.to(dtype), k, allowed)
        kernels.select_candidates(transform, X, lists, X, 0, None, rank_filter)
        kernels.compute_distances(X, X, DistanceEpilogue(True, 1.0, 1.0), out)
        kernels.select_top_k(X, min(k, d), has_ranks)
        kernels.sort_nodes(X, indices.clone(), 64, slice(0, 256))
        state = kernels.assign_labels(X, indices, kernels.prepare_centers(transform, X))
        kernels.update_bounds(state, indices.double())
        kernels.apply_reassignments(state, indices, state, 0)
        sums = kernels.accumulate_cluster_sums(X, indices, indices, indices.double(), anchors)
        kernels.compute_group_statistics(sums, anchors, X)


def main(architecture, shared_bytes):
    record = []
    triton.runtime.driver.set_active(make_recording_driver(architecture, shared_bytes, record))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cupy.cuda, "get_current_stream", lambda: SimpleNamespace(ptr="cupy"))
        patch_launch(patch, lambda launch, *args, **options: launch(*as_cupy(args), **options))
        call_each_primitive(128, torch.float32, 16, has_ranks=False)
    call_each_primitive(3, torch.float64, 1, has_ranks=True)
    return record


if __name__ == "__main__":
    print(json.dumps(main(*map(int, sys.argv[1:]))))
