"""The estimators: they validate their input, call the layers below and store the results."""
