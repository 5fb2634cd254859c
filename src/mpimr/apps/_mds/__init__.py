"""Multidimensional scaling by SMACOF."""
