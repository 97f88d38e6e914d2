"""Min-max and unit-norm transforms."""
