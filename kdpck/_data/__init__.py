"""Validated matrices, and datasets that are processed in chunks."""
