"""PageRank from a text edge list in other libraries: python benchmarks/pagerank_peers.py NAME FILE

Each prints the ids of the ten top pages.
"""

import sys

import numpy as np

TOLERANCE = 1e-9  # of the sum of the changes, which is mpimr's default


def networkit(path):
    import networkit as nk

    nk.setNumberOfThreads(2)
    graph = nk.graphio.EdgeListReader("\t", 0, directed=True).read(path)
    ranker = nk.centrality.PageRank(
        graph, 0.85, TOLERANCE, distributeSinks=nk.centrality.SinkHandling.DistributeSinks
    )
    ranker.norm = nk.centrality.Norm.L1_NORM
    return ranker.run().scores()


def igraph(path):
    import igraph

    return igraph.Graph.Read_Edgelist(path, directed=True).pagerank(damping=0.85)


if __name__ == "__main__":
    print(*np.argsort(-np.array(globals()[sys.argv[1]](sys.argv[2])))[:10])
