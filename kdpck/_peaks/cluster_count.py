"""Score the cuts of a hierarchy, and select the number of clusters.

A cut's score is the sum of the evidence for the borders that it keeps, plus a bonus for
the gap in strength that follows it. One cluster scores 0. The constants were fitted together
on labelled and structureless data; docs/quality.md lists which.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._backend import Array
from .basins import COVERAGE_NEIGHBOR_COUNT, MAX_LOW_DIMENSION
from .merging import MergeTable

AUTO_MIN_CLUSTER_SIZE = 6
"""The default size limit of a counted cluster, in rows of median weight."""
MAX_STRENGTH_GAP = 3
"""Wider gaps in strength count alike: each is a complete separation."""
MIN_INTERIOR_STRENGTH = -4
"""Borders inside a cluster are rarely weaker than this, after `_normalize_strengths`."""

# The score of low-dimensional data.
MAX_LOG_DENSITY_RATIO = 6
DEPTH_WEIGHT = 2.6
SECTION_DEPTH_WEIGHT = 3.2
SECTION_WEIGHT = 0.85
BORDER_COST = 0.33
NARROW_BORDER_WEIGHT = 0.1
NARROW_BORDER_COST = 0.52
LARGE_LOG_NEIGHBORHOOD_COUNT = 6
WEAKNESS_WEIGHT = 0.15
MAX_WEAKNESS = 8
GAP_GAIN = 0.9
MAX_GAIN_GAP = 2
DENSITY_GAP_WEIGHT = 3.1
NULL_SCORE_IN_PLANE = 2.5
NULL_SCORE_SLOPE = 1.2
NULL_SCORE_DIMENSION_SLOPE = 8.6

# The score of high-dimensional data.
UNIFORM_LINK_DEFICIT = 3.43
MAX_LINK_DEFICIT = 4.6
CONNECTIVITY_DEPTH_WEIGHT = 5
EVIDENCE_SCALE = 6
QUALITY_WEIGHT = 7.4
MIN_QUALITY = 0.8
CONNECTIVITY_GAP_WEIGHT = 2.1
COHESION_SCALE = 2.5
COHESION_GAP_WEIGHT = 8.8
SPLIT_COST = 0.2


class BorderTree(NamedTuple):
    """A spanning tree of basins, on the host, and the neighbor graph's parameters."""

    peaks: Array
    """The row at the peak of each basin, from the densest down."""
    merges: MergeTable
    row_count: int
    neighbor_count: int
    dimension: float


class BorderSelection(NamedTuple):
    order: Array
    """Indices into the `MergeTable`, in the order in which the borders are cut."""
    scores: Array
    """The score of each number of clusters from 1, while they meet the size limit."""

    @property
    def n_clusters(self) -> int:
        return 1 + int(np.argmax(self.scores))


def select_borders(tree: BorderTree, min_cluster_size: float | None = None) -> BorderSelection:
    """Order the borders, and score the cuts whose clusters weigh at least `min_cluster_size`."""
    merges = tree.merges
    if min_cluster_size is None:
        is_eligible = merges.min_effective_size >= AUTO_MIN_CLUSTER_SIZE
    else:
        is_eligible = merges.min_total_weight >= min_cluster_size
    eligible, scores = np.flatnonzero(is_eligible), np.zeros(1)
    if len(eligible):
        is_low = tree.dimension <= MAX_LOW_DIMENSION
        score_cuts = _score_by_density if is_low else _score_by_connectivity
        scores = np.r_[0, score_cuts(tree, MergeTable(*(column[eligible] for column in merges)))]
        scores = scores.round(6)  # So that rounding errors do not select among equal cuts.
    # The default limit applies to the count alone; a larger `n_clusters` takes any border.
    if min_cluster_size is None:
        is_eligible[eligible[np.argmax(scores) :]] = False
    return BorderSelection(np.argsort(~is_eligible, stable=True), scores)


def compute_separations(tree: BorderTree) -> Array:
    """Return a positive height for each border, which decreases with its strength."""
    return np.log1p(np.logaddexp(0, -_normalize_strengths(tree, tree.merges)))


def _score_by_density(tree: BorderTree, merges: MergeTable) -> Array:
    """Score the cuts of low-dimensional data, where density valleys separate the clusters."""
    k, dimension = tree.neighbor_count, tree.dimension
    log_neighborhood_count = math.log(tree.row_count / k)
    depth = np.clip(merges.depth * dimension, -MAX_LOG_DENSITY_RATIO, MAX_LOG_DENSITY_RATIO)
    # The error of a border's depth decreases with the cross-section of its smaller side.
    log_section = np.log(merges.smaller_size / k) * (1 - 1 / merges.dimension)
    evidence = DEPTH_WEIGHT * depth - BORDER_COST
    evidence += log_section * (SECTION_DEPTH_WEIGHT * np.clip(depth, -1, 1) + SECTION_WEIGHT)
    # A narrow border can occur by chance in any neighborhood. As in a false discovery rate,
    # each border already accepted lowers the threshold for the next.
    narrowness = 1 / (1 + merges.border_weight / (NARROW_BORDER_WEIGHT * k**2))
    ranks = np.arange(1, len(depth) + 1)
    evidence -= NARROW_BORDER_COST * narrowness * (log_neighborhood_count - np.log(ranks))
    # In large data the search for weak borders also finds wide ones.
    evidence -= max(0.0, log_neighborhood_count - LARGE_LOG_NEIGHBORHOOD_COUNT)
    # A cluster smaller than a neighborhood has a blurred density, but still few outward links.
    strengths = _normalize_strengths(tree, merges)
    evidence += WEAKNESS_WEIGHT * np.clip(MIN_INTERIOR_STRENGTH - strengths, 0, MAX_WEAKNESS)
    # Data with structure at every scale has evidence without a gap, so the two multiply.
    total, gaps = np.cumsum(evidence), np.minimum(_compute_gaps(strengths), MAX_STRENGTH_GAP)
    total += GAP_GAIN * np.minimum(gaps, MAX_GAIN_GAP) * np.maximum(total, 0)
    # Any structure must outscore the best cut of structureless data of this size and dimension.
    null_score = NULL_SCORE_SLOPE * log_neighborhood_count + NULL_SCORE_IN_PLANE
    null_score += NULL_SCORE_DIMENSION_SLOPE * (1 / dimension - 1 / 2)
    return total + DENSITY_GAP_WEIGHT * gaps - null_score


def _score_by_connectivity(tree: BorderTree, merges: MergeTable) -> Array:
    """Score the cuts of high-dimensional data, where clusters are sparsely linked subgraphs."""
    n, k = tree.row_count, tree.neighbor_count
    # A cut through uniform data crosses links in proportion to k² and to its cross-section.
    log_section = np.log(merges.smaller_size / k) * (1 - 1 / tree.dimension)
    link_deficit = log_section - np.log(merges.border_weight / k**2) - UNIFORM_LINK_DEFICIT
    evidence = np.minimum(link_deficit, MAX_LINK_DEFICIT)
    evidence += CONNECTIVITY_DEPTH_WEIGHT * np.clip(merges.depth, -1, 1)
    # The sum saturates, so that many weak borders do not outweigh one complete separation.
    total = EVIDENCE_SCALE * np.arcsinh(np.cumsum(evidence) / EVIDENCE_SCALE)
    # The best partitions keep most edges inside clusters, and have many clusters of like size.
    coverage = 1 - np.cumsum(merges.edge_count) / (n * min(k, COVERAGE_NEIGHBOR_COUNT))
    small, large = merges.smaller_size, merges.larger_size
    entropy = np.cumsum(small * np.log1p(large / small) + large * np.log1p(small / large)) / n
    quality = np.maximum(coverage, 1e-3) ** 3 * entropy
    quality /= quality.max()
    total -= QUALITY_WEIGHT * (1 - quality)
    # Far beyond the best partition, the evidence of many tiny clusters only accumulates bias.
    is_fragmented = (np.arange(len(quality)) > np.argmax(quality)) & (quality < MIN_QUALITY)
    total = np.where(is_fragmented, np.minimum(total, -QUALITY_WEIGHT), total)
    # The gap after a small tight group says nothing about the rest of the data, while a wide
    # one between large clusters outweighs the necks along a curve inside them.
    strengths = _normalize_strengths(tree, merges)
    balance = np.minimum(2 * entropy, 1)
    gaps = balance * np.minimum(_compute_gaps(strengths), MAX_STRENGTH_GAP * (1 + balance))
    cohesion = expit(strengths / COHESION_SCALE)
    cohesion_gaps = np.diff(cohesion, append=cohesion[-1])
    return total + CONNECTIVITY_GAP_WEIGHT * gaps + COHESION_GAP_WEIGHT * cohesion_gaps - SPLIT_COST


def _normalize_strengths(tree: BorderTree, merges: MergeTable) -> Array:
    """Return the strengths on a scale that does not depend on the row count."""
    return merges.strength + math.log(tree.row_count / tree.neighbor_count)


def _compute_gaps(strengths: Array) -> Array:
    """Return the step from each normalized strength to the next."""
    return np.diff(strengths, append=max(strengths[-1], MIN_INTERIOR_STRENGTH))
