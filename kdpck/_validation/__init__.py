"""Validation of parameters, arrays, data frames and targets."""
