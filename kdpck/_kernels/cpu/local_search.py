"""The steps of the seeding's local search, bit-identical to their portable definitions.

A task takes a range of clusters and visits their rows in order, so the split changes no sum.
"""

from typing import Any

import numpy as np

from ..._backend import Array
from ..._backend.indexing import cdiv, make_slices
from ..interface import Kernels
from ..portable import local_search as portable
from ..portable.local_search import CHILD_OFFSET, MIN_HARTIGAN_DIVISOR
from . import simd
from .center_products import BLOCK_M, make_tile_product
from .distances import compute_row_sq_distance
from .panels import as_readonly, fill_panel
from .simd import VECTOR_SIZE, get_item, jit_inline, jit_kernel, load, splat, store

MIN_TASK_WORK = 2**19
"""The work, ``rows * centers * (d + 8)``, that repays a handover to another thread."""
MOMENT_LANES = 4
"""The columns that one vector adds to a cluster's moments."""


def _is_serial(kernels: Kernels, work: int) -> bool:
    return work < 2 * MIN_TASK_WORK or kernels.context.n_threads == 1


def _run_in_ranges(kernels: Kernels, kernel: Any, count: int, work: int, *arguments: Any) -> bool:
    """Call ``kernel(first, stop, *arguments)`` on ranges of `count`. Returns if any gave True."""
    context = kernels.context
    if _is_serial(kernels, work):
        return bool(kernel(0, count, *arguments))
    n_tasks = min(work // MIN_TASK_WORK, 2 * context.n_threads)
    tiles = make_slices(count, cdiv(count, n_tasks))
    return True in list(context.map(lambda tile: kernel(tile.start, tile.stop, *arguments), tiles))


def compact_labels(kernels: Kernels, labels: Array, n_labels: int) -> tuple[Array, Array]:
    new_labels, first_rows = labels.copy(), np.empty(n_labels, np.int64)
    return new_labels, first_rows[: _compact_kernel(new_labels, first_rows)]


@jit_kernel
def _compact_kernel(labels: Array, first_rows: Array) -> int:
    renumbered, count = np.empty(first_rows.size, np.int64), 0
    for label in range(first_rows.size):
        first_rows[label] = -1
    for row in range(labels.size - 1, -1, -1):
        first_rows[np.uintp(get_item(labels, row))] = row
    for label in range(first_rows.size):
        renumbered[label], first_rows[count] = count, first_rows[label]
        count += first_rows[label] >= 0
    if count < first_rows.size:
        for row in range(labels.size):
            labels[np.uintp(row)] = get_item(renumbered, get_item(labels, row))
    return count


def compute_cluster_statistics(
    kernels: Kernels, X: Array, weights: Array, labels: Array, anchors: Array
) -> tuple[Array, Array, Array]:
    (n, d), n_clusters = X.shape, len(anchors)
    result = anchors.copy(), np.empty(n_clusters), np.empty(n_clusters)
    arguments = as_readonly(X), as_readonly(weights), labels, *result
    _run_in_ranges(kernels, _statistics_kernel, n_clusters, 2 * n * (d + 8), *arguments)
    return result


@jit_kernel
def _statistics_kernel(
    first: int, stop: int, X: Array, weights: Array, labels: Array, centers: Array,
    cluster_weight: Array, sse: Array,
) -> None:  # fmt: skip
    """Replace the anchors in `centers` by the means."""
    (n, d), n_groups = X.shape, stop - first
    width = d + -d % MOMENT_LANES
    # Each cluster has its anchor, weighted residuals and squared errors, padded to whole vectors.
    moments, totals = np.zeros((n_groups, 3, width)), np.zeros(n_groups)
    for group in range(n_groups):
        for j in range(d):
            moments[group, 0, j] = centers[first + group, j]
    if n_groups == sse.size:
        for row in range(n):
            _add_moments(X, row, get_item(weights, row), get_item(labels, row), moments, totals)
    else:
        rows = _select_rows(labels, np.intp(0), np.intp(1), first, stop)
        for row in rows:
            group = get_item(labels, row) - first
            _add_moments(X, row, get_item(weights, row), group, moments, totals)
    for group in range(n_groups):
        weight, anchor_sse, removed_sse = totals[group], 0.0, 0.0
        for j in range(d):
            shift = moments[group, 1, j] / (weight if weight > 0 else 1.0)
            anchor_sse += moments[group, 2, j]
            removed_sse += shift * moments[group, 1, j]
            centers[first + group, j] = moments[group, 0, j] + shift
        cluster_weight[first + group] = weight
        sse[first + group] = abs(anchor_sse - removed_sse)


@jit_inline
def _add_moments(
    X: Array, row: int, weight: float, group: int, moments: Array, totals: Array
) -> None:
    """Add a row to its group. The padding lanes read into the next row, and are ignored."""
    d, width, j = X.shape[1], moments.shape[2], 0
    totals[np.uintp(group)] += weight
    while j < d:
        start, anchor = row * d + j, 3 * group * width + j
        if start + MOMENT_LANES <= X.size:
            values = load(X, start, MOMENT_LANES)
        else:
            values = simd.load_partial(X, start, MOMENT_LANES, X.size - start)
        residuals = simd.to_float64(values) - load(moments, anchor, MOMENT_LANES)
        terms, sums, errors = (
            splat(weight, MOMENT_LANES) * residuals,
            anchor + width,
            anchor + 2 * width,
        )
        store(moments, sums, load(moments, sums, MOMENT_LANES) + terms)
        store(moments, errors, load(moments, errors, MOMENT_LANES) + terms * residuals)
        j += MOMENT_LANES


def find_center_neighbors(kernels: Kernels, centers: Array, k: int) -> Array:
    neighbors = np.empty((len(centers), k + 1), np.int64)
    _neighbors_kernel(centers, neighbors)
    return neighbors


@jit_kernel
def _neighbors_kernel(centers: Array, neighbors: Array) -> None:
    (n, d), length = centers.shape, neighbors.shape[1]
    width, nearest, indices = (
        n + -n % VECTOR_SIZE,
        np.empty(length + 1),
        np.empty(length + 1, np.int64),
    )
    columns, sq_distances = np.zeros(d * width), np.empty(width)
    for center in range(n):
        for j in range(d):
            columns[np.uintp(j * width + center)] = get_item(centers, center * d + j)
    for own in range(n):
        for start in range(0, width, VECTOR_SIZE):
            total = splat(0.0, VECTOR_SIZE)
            for j in range(d):
                value = splat(get_item(columns, j * width + own), VECTOR_SIZE)
                total = _add_sq_diff(value, load(columns, j * width + start, VECTOR_SIZE), total)
            store(sq_distances, start, total)
        sq_distances[own] = -1.0
        for other in range(n):
            slot = min(other, length)
            while slot and sq_distances[other] < nearest[slot - 1]:
                nearest[slot], indices[slot] = nearest[slot - 1], indices[slot - 1]
                slot -= 1
            nearest[slot], indices[slot] = sq_distances[other], other
        for slot in range(length):
            neighbors[own, slot] = indices[slot]


def select_hartigan_labels(
    kernels: Kernels,
    X: Array,
    weights: Array,
    parity: int,
    labels: Array,
    centers: Array,
    cluster_weight: Array,
    neighbors: Array,
) -> Array:
    (n, d), (n_clusters, n_candidates), new_labels = X.shape, neighbors.shape, labels.copy()
    clustering = (
        labels,
        centers,
        np.ascontiguousarray(cluster_weight),
        np.ascontiguousarray(neighbors),
    )
    arguments = as_readonly(X), as_readonly(weights), parity, *clustering, new_labels
    work = n // 2 * n_candidates * (d + 8)
    return (
        new_labels
        if _run_in_ranges(kernels, _hartigan_kernel, n_clusters, work, *arguments)
        else labels
    )


@simd.jit_allocator
def _select_rows(labels: Array, start: int, step: int, first: int, stop: int) -> Array:
    """Return those of the rows ``start::step`` that are in a range of clusters."""
    rows, count = np.empty(labels.size // step + 1, np.int64), 0
    for row in range(start, labels.size, step):
        rows[np.uintp(count)] = row
        count += int(np.uintp(get_item(labels, row) - first) < np.uintp(stop - first))
    return rows[:count]


@simd.jit_allocator
def _sort_by_cluster(
    labels: Array, start: int, step: int, first: int, stop: int
) -> tuple[Array, Array]:
    """Return the rows of `_select_rows` in order of cluster, and each cluster's offset in them."""
    rows = _select_rows(labels, start, step, first, stop)
    offsets, count = np.zeros(stop - first + 2, np.int64), rows.size
    for i in range(count):
        offsets[np.uintp(get_item(labels, get_item(rows, i)) - first + 2)] += 1
    for i in range(2, offsets.size):
        offsets[i] += offsets[i - 1]
    order = np.empty(count, np.int64)
    for i in range(count):
        slot = np.uintp(get_item(labels, get_item(rows, i)) - first + 1)
        order[np.uintp(offsets[slot])] = get_item(rows, i)
        offsets[slot] += 1
    return order, offsets


@jit_inline
def _add_sq_diff(a: Any, b: Any, total: Any) -> Any:
    return total + (a - b) * (a - b)


_compute_sq_distances = make_tile_product(_add_sq_diff, VECTOR_SIZE)


@jit_inline
def _store_costs(
    candidates: Array, panel: Array, inverse_weight: Array, row_weights: Any, costs: Array
) -> int:
    """Store the cost of each of `candidates`. Returns the lanes whose first is not the lowest."""
    lowest, one = splat(np.inf, VECTOR_SIZE), splat(1.0, VECTOR_SIZE)
    n_candidates, d = candidates.shape
    for start in range(0, n_candidates, BLOCK_M):
        slot = start
        for sq_distances in _compute_sq_distances(candidates, start, d, d, panel, 0.0):
            divisors = splat(get_item(inverse_weight, slot), VECTOR_SIZE) * row_weights + one
            cost = sq_distances / simd.maximum(divisors, splat(MIN_HARTIGAN_DIVISOR, VECTOR_SIZE))
            store(costs, slot * VECTOR_SIZE, cost)
            lowest, slot = simd.minimum(lowest, cost), slot + 1
    return lowest < load(costs, 0, VECTOR_SIZE)


@jit_kernel
def _hartigan_kernel(
    first: int, stop: int, X: Array, weights: Array, parity: int, labels: Array, centers: Array,
    cluster_weight: Array, neighbors: Array, new_labels: Array,
) -> bool:  # fmt: skip
    """Return whether a row moved. Copies of the last candidate pad them to whole tiles."""
    d, n_candidates, has_moves = X.shape[1], neighbors.shape[1], False
    n_padded = n_candidates + -n_candidates % BLOCK_M
    order, offsets = _sort_by_cluster(labels, parity, np.intp(2), first, stop)
    candidates, inverse_weight = np.empty((n_padded, d)), np.empty(n_padded)
    panel, costs = np.empty((d + VECTOR_SIZE) * VECTOR_SIZE), np.empty(n_padded * VECTOR_SIZE)
    origin, row_weights = np.zeros(d, X.dtype), np.empty(order.size + VECTOR_SIZE)
    for i in range(row_weights.size):
        row_weights[np.uintp(i)] = get_item(weights, get_item(order, i)) if i < order.size else 0.0
    for cluster in range(first, stop):
        for slot in range(n_padded):
            center = neighbors[cluster, min(slot, n_candidates - 1)]
            inverse = 1 / cluster_weight[center] if cluster_weight[center] > 0 else 0.0
            inverse_weight[slot] = -inverse if center == cluster else inverse
            for j in range(d):
                candidates[np.uintp(slot), np.uintp(j)] = get_item(centers, center * d + j)
        end = offsets[cluster - first + 1]
        for start in range(offsets[cluster - first], end, VECTOR_SIZE):
            fill_panel(panel, np.intp(VECTOR_SIZE), X, order, start, origin, X.dtype.type(1))
            lane_weights = load(row_weights, start, VECTOR_SIZE)
            moved = _store_costs(candidates, panel, inverse_weight, lane_weights, costs)
            moved &= (1 << min(VECTOR_SIZE, end - start)) - 1
            while moved:
                lane, best, lowest = simd.find_first_lane(moved), 0, np.inf
                moved &= moved - 1
                for slot in range(n_candidates):
                    cost = get_item(costs, slot * VECTOR_SIZE + lane)
                    best, lowest = slot if cost < lowest else best, min(cost, lowest)
                new_labels[order[start + lane]] = neighbors[cluster, best]
                has_moves = True
    return has_moves


def run_hartigan_steps(
    kernels: Kernels, X: Array, weights: Array, n_steps: int, labels: Array, centers: Array,
    cluster_weight: Array, sse: Array, neighbors: Array,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    (n, d), clustering = X.shape, (labels, centers, cluster_weight, sse)
    if not _is_serial(kernels, n * max(4, neighbors.shape[1]) // 2 * (d + 8)):
        return portable.run_hartigan_steps(kernels, X, weights, n_steps, *clustering, neighbors)
    result = labels.copy(), centers.copy(), cluster_weight.copy(), sse.copy()
    _steps_kernel(
        as_readonly(X), as_readonly(weights), n_steps, *result, np.ascontiguousarray(neighbors)
    )
    return result


@jit_kernel
def _steps_kernel(
    X: Array, weights: Array, n_steps: int, labels: Array, centers: Array,
    cluster_weight: Array, sse: Array, neighbors: Array,
) -> None:  # fmt: skip
    """Update the clustering in place, which is safe since a step first sorts the rows by label."""
    first, stop, was_idle = np.intp(0), sse.size, False
    for step in range(n_steps):
        has_moves = _hartigan_kernel(
            first, stop, X, weights, step % 2, labels, centers, cluster_weight, neighbors, labels
        )
        if has_moves:
            _statistics_kernel(first, stop, X, weights, labels, centers, cluster_weight, sse)
        elif was_idle:
            break
        was_idle = not has_moves


def bisect_clusters(
    kernels: Kernels,
    X: Array,
    weights: Array,
    labels: Array,
    centers: Array,
    sse: Array,
    quantiles: Array,
) -> Array:
    X, (n, d), sse = as_readonly(X), X.shape, np.ascontiguousarray(sse)
    parents = (-sse).argsort(stable=True)[: len(quantiles)]
    parents.sort()
    sq_distances, work = np.empty(n), n * (d + 8)
    _run_in_ranges(kernels, _member_distances_kernel, n, work, X, labels, centers, sq_distances)
    children, child_of = np.empty((len(parents), d), X.dtype), np.full(len(centers), -1)
    clustering = labels, centers, sse, sq_distances
    _children_kernel(X, as_readonly(weights), *clustering, parents, quantiles, children, child_of)
    new_labels = labels.copy()
    _run_in_ranges(
        kernels, _bisect_kernel, n, work, X, sq_distances, children, child_of, new_labels
    )
    return new_labels


@jit_kernel
def _member_distances_kernel(
    first: int, stop: int, X: Array, labels: Array, centers: Array, sq_distances: Array
) -> None:
    for row in range(first, stop):
        sq_distances[np.uintp(row)] = compute_row_sq_distance(
            X, row, centers, get_item(labels, row)
        )


@jit_kernel
def _children_kernel(
    X: Array, weights: Array, labels: Array, centers: Array, sse: Array, sq_distances: Array,
    parents: Array, quantiles: Array, children: Array, child_of: Array,
) -> None:  # fmt: skip
    """Write the new center of each of `parents` to `children`, and its index to `child_of`."""
    order, offsets = _sort_by_cluster(labels, np.intp(0), np.intp(1), np.intp(0), sse.size)
    cumulative, running_sum = np.zeros(order.size + 1), 0.0
    for i in range(order.size):
        row = get_item(order, i)
        error = get_item(sq_distances, row) * get_item(weights, row)
        total = max(get_item(sse, get_item(labels, row)), error)
        running_sum += error / (total if total > 0 else 1.0)
        cumulative[np.uintp(i + 1)] = running_sum
    parent_share, row_share = X.dtype.type(1 - CHILD_OFFSET), X.dtype.type(CHILD_OFFSET)
    for child in range(parents.size):
        parent = parents[child]
        slot, child_of[parent] = offsets[parent], child
        low, high = cumulative[slot], cumulative[offsets[parent + 1]]
        while slot < order.size and cumulative[slot + 1] <= low + (high - low) * quantiles[child]:
            slot += 1
        row = order[min(slot, order.size - 1)]
        for j in range(X.shape[1]):
            children[child, j] = parent_share * centers[parent, j] + row_share * X[row, j]


@jit_kernel
def _bisect_kernel(
    first: int, stop: int, X: Array, sq_distances: Array, children: Array, child_of: Array,
    labels: Array,
) -> None:  # fmt: skip
    for row in range(first, stop):
        label = get_item(labels, row)
        child = get_item(child_of, label)
        if child >= 0:
            is_nearer = compute_row_sq_distance(X, row, children, child) < get_item(
                sq_distances, row
            )
            labels[np.uintp(row)] = label + is_nearer * (child_of.size + child - label)


def find_merge_targets(
    kernels: Kernels, centers: Array, cluster_weight: Array, neighbors: Array, n_merges: int
) -> Array:
    partners, costs = np.empty(len(centers), np.int64), np.empty(len(centers))
    arguments = centers, np.ascontiguousarray(cluster_weight), np.ascontiguousarray(neighbors)
    work = 4 * neighbors.size * (centers.shape[1] + 8)
    _run_in_ranges(kernels, _merge_kernel, len(centers), work, *arguments, partners, costs)
    _targets_kernel(costs.argsort(stable=True)[:n_merges], costs, partners)
    return partners


@jit_kernel
def _targets_kernel(cheapest: Array, costs: Array, partners: Array) -> None:
    """Replace the partner of each cluster that is not absorbed by the cluster's own index."""
    is_selected = np.zeros(costs.size, np.int64)
    for cluster in cheapest:
        is_selected[cluster] = costs[cluster] < np.inf and cluster != partners[cheapest[0]]
    for cluster in range(costs.size):
        if not is_selected[cluster] or is_selected[partners[cluster]]:
            partners[cluster] = cluster


@jit_kernel
def _merge_kernel(
    first: int, stop: int, centers: Array, cluster_weight: Array, neighbors: Array,
    partners: Array, costs: Array,
) -> None:  # fmt: skip
    for own in range(first, stop):
        weight, partners[own], costs[own] = cluster_weight[own], neighbors[own, 1], np.inf
        for slot in range(1, neighbors.shape[1]):
            other = neighbors[own, slot]
            other_weight = cluster_weight[other]
            if other_weight > weight or (other_weight == weight and other < own):
                cost = compute_row_sq_distance(centers, own, centers, other)
                total_weight = weight + other_weight
                cost *= weight * (other_weight / (total_weight if total_weight > 0 else 1.0))
                if cost < costs[own]:
                    partners[own], costs[own] = other, cost
