#!/bin/bash
#SBATCH --job-name=mpimr-share
#SBATCH --ntasks=5
#SBATCH --time=02:00:00
#
# Master share against worker share on 1, 2, 4, ... workers. Writes share-JOBID.json and .png.
#
#   sbatch --nodes=17 --ntasks=17 --exclusive slurm/share.sbatch --size large
set -euo pipefail

exec mpimr batch --launcher "${LAUNCHER:-auto}" -- \
    bench share --output "share-$SLURM_JOB_ID.json" --plot "share-$SLURM_JOB_ID.png" "$@"
