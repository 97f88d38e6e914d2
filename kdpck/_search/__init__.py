"""Distances and exact neighbors."""

from .._data.points import DistanceConverter, Points
from .assign import assign_to_centers, compute_center_sq_distances
from .index import Index, NeighborIndex
from .pairwise import compute_distance_matrix

__all__ = [
    "DistanceConverter",
    "Index",
    "NeighborIndex",
    "Points",
    "assign_to_centers",
    "compute_center_sq_distances",
    "compute_distance_matrix",
]
