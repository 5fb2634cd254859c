#!/bin/bash
#SBATCH --job-name=mpimr-kmeans
#SBATCH --ntasks=3
#SBATCH --time=00:10:00
#
# K-means on the tasks of an allocation: one drives, and the others are workers.
#
#   sbatch --ntasks=65 slurm/kmeans.sbatch points.csv -k 100 -o clusters.h5
#
# Submit it from a shell in which the cluster's MPI is loaded and mpimr's environment is active.
set -euo pipefail

mpiexec -n "$SLURM_NTASKS" mpimr kmeans "$@"
