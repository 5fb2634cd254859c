#!/bin/bash
#SBATCH --job-name=mpimr-kmeans
#SBATCH --ntasks=3
#SBATCH --time=00:10:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
#
# K-means on the tasks of an allocation: one drives, and the others are workers. Two minutes before
# the time limit, or after the loss of a node, the job requeues itself and goes on from its checkpoint.
#
#   sbatch --ntasks=65 slurm/kmeans.sbatch points.csv -k 100 -o clusters.h5
#
# Submit it from a shell in which the cluster's MPI is loaded and mpimr's environment is active.
# The ranks are started by mpiexec, or by srun if there is none. LAUNCHER=srun chooses srun.
set -euo pipefail

exec mpimr batch --launcher "${LAUNCHER:-auto}" -- \
    kmeans --checkpoint "checkpoints/$SLURM_JOB_ID" --fault-tolerant "$@"
