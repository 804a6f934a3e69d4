"""Least squares, right to the digits that it states."""
