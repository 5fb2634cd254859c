"""Clustering by deterministic annealing."""
