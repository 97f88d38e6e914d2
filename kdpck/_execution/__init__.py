"""Selects in-memory, streamed or Dask execution."""
