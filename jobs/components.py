"""Connected components: python jobs/components.py data/links.csv components.csv

Each vertex takes the lowest label among its neighbours, until none changes. The graph and the labels
stay on the workers throughout, and pairs travel as whole arrays.
"""

import sys

import numpy as np

import mpimr

# A vertex has one record for each of its neighbours: (that neighbour, the label that it last sent).


def both_directions(links):
    """The first records: each end of an edge hears from the other, whose label is its own number."""
    for vertex, neighbour in links.T, links.T[::-1]:
        yield vertex, np.column_stack([neighbour, neighbour])


def lowest_labels(records):
    """Each record's vertex, and the lowest label that this vertex knows."""
    vertices, values = records
    _, starts, degrees = np.unique(vertices, return_index=True, return_counts=True)
    return vertices, np.minimum(vertices, np.minimum.reduceat(values[:, 1], starts).repeat(degrees))


def send_labels(records):
    """The next records: each vertex sends its number and its lowest label to each neighbour."""
    _, values = records
    return values[:, 0], np.column_stack(lowest_labels(records))


def count_unconverged(records):
    """The number of records whose neighbour has another label than their vertex."""
    _, values = records
    _, labels = lowest_labels(records)
    return int((labels != values[:, 1]).sum())


def main(mr):
    links = mr.cache(mpimr.io.table(sys.argv[1], columns=[0, 1], dtype=np.int64))
    graph = mr.iterate(
        lambda graph: graph.map_reduce(send_labels, None, as_arrays=True, keep=True),
        links.map_reduce(both_directions, None, as_arrays=True, keep=True),
        max_iter=links.shape[0] + 1,
        until=lambda old, new: new.fold(count_unconverged) == 0,
        name="components",
    )
    labels = graph.map_reduce(lowest_labels, mpimr.MIN, as_arrays=True, keep=True)
    labels.write(sys.argv[2], name="component")
    # Each component has one vertex whose label is its own number.
    print(labels.fold(lambda pairs: int((pairs[0] == pairs[1]).sum())), "components")


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) == 3 else sys.exit(__doc__)
