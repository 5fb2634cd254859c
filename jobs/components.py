"""Connected components: python jobs/components.py data/links.csv components.csv

Each vertex takes the lowest label among its neighbours, until none changes. The graph and the labels
stay on the workers throughout, and pairs travel as whole arrays.
"""

import sys

import numpy as np

import mpimr

# A vertex has one record for each of its neighbours: (that neighbour, the lowest label it was offered).


def both_ways(links):
    for vertex, neighbour in links.T, links.T[::-1]:
        yield vertex, np.column_stack([neighbour, neighbour])


def lowest(records):
    """Each record's vertex, and the lowest label that it knows."""
    vertices, values = records
    _, starts, degrees = np.unique(vertices, return_index=True, return_counts=True)
    return vertices, np.minimum(vertices, np.minimum.reduceat(values[:, 1], starts).repeat(degrees))


def offers(records):
    return records[1][:, 0], np.column_stack(lowest(records))


def unsettled(records):
    return int((lowest(records)[1] != records[1][:, 1]).sum())


def main(mr):
    links = mr.cache(mpimr.io.table(sys.argv[1], columns=[0, 1], dtype=np.int64))
    graph = mr.iterate(
        lambda graph: graph.map_reduce(offers, None, as_arrays=True, keep=True),
        links.map_reduce(both_ways, None, as_arrays=True, keep=True),
        max_iter=links.shape[0] + 1,
        until=lambda old, new: new.fold(unsettled) == 0,
        name="components",
    )
    labels = graph.map_reduce(lowest, mpimr.MIN, as_arrays=True, keep=True)
    labels.write(sys.argv[2], name="component")
    print(labels.fold(lambda pairs: int((pairs[0] == pairs[1]).sum())), "components")


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) == 3 else sys.exit(__doc__)
