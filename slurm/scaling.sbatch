#!/bin/bash
#SBATCH --job-name=mpimr-scaling
#SBATCH --ntasks=5
#SBATCH --time=01:00:00
#
# One job on 1, 2, 4, ... workers, and last on all of the allocation. Writes scaling-JOBID.json and .png.
#
#   sbatch --ntasks=257 --exclusive slurm/scaling.sbatch kmeans points.npy -k 100 --tol 0 --max-iter 50
set -euo pipefail

exec mpimr batch --launcher "${LAUNCHER:-auto}" -- \
    bench scaling --output "scaling-$SLURM_JOB_ID.json" --plot "scaling-$SLURM_JOB_ID.png" "$@"
