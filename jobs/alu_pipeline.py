"""Families of sequences, in one launch: python jobs/alu_pipeline.py data/repeats.fa 3 families

FASTA -> distances -> a 3-D map -> clusters -> families.png and families.csv. The matrix of distances
stays on the workers from the first step to the second.
"""

import sys

import numpy as np

import mpimr


def main(mr):
    path, clusters, stem = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    for ending in ".png", ".csv":  # before the long part
        mpimr.io.check_output(stem + ending, [path], [ending])

    aligned = mpimr.apps.swg(mr, path)
    mapped = mpimr.apps.mds(mr, aligned, dims=3)
    families = mpimr.apps.anneal(mr, mr.cache(mapped.coordinates, quiet=True), clusters)

    mapped.plot(f"{stem}.png", families.labels)
    columns = {"name": np.array(mapped.names), "cluster": families.labels, "axis": mapped.coordinates}
    mpimr.io.write_result(f"{stem}.csv", columns)
    print(f"relative stress {mapped.relative_stress:.3f}; sizes", *families.sizes)


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) == 4 else sys.exit(__doc__)
