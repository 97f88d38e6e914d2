"""Density peaks: density, outliers, parents and the merging of peaks."""
