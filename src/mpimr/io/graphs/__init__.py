"""Readers of graphs: edge lists in text or arrays, adjacency lists, and Matrix Market.

An id is what a file calls a vertex: an unsigned 64-bit number, or a name. The pieces here keep those ids,
and the runtime renumbers the vertices from 0. Messages call an edge a link, as PageRank does.
"""
