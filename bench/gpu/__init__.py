"""The tests and benchmarks for a machine with a GPU: ``python -m bench.gpu``."""
