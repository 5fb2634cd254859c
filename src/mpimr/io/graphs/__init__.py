"""Readers of graphs."""
