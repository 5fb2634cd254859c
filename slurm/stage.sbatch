#!/bin/bash
#SBATCH --job-name=mpimr-stage
#SBATCH --ntasks=3
#SBATCH --time=01:00:00
#
# Copy files to the nodes' own disks, run a job on those copies, and remove them.
#
#   sbatch --nodes=8 --ntasks=257 slurm/stage.sbatch books/ wordcount -o counts.csv
#
# Each file goes to two nodes, if there are two. MPIMR_DATA_ROOT names the place on each.
set -euo pipefail

source=$1 job=$2 folder="job-$SLURM_JOB_ID"
shift 2
on_nodes() { mpimr batch --launcher "${LAUNCHER:-auto}" -- "$@"; }

trap 'on_nodes data rmdir "$folder"; rm -f "$folder.pf"' EXIT
on_nodes data put "$source" "$folder" --replicas $((SLURM_JOB_NUM_NODES > 1 ? 2 : 1)) -o "$folder.pf"
on_nodes "$job" "$folder.pf" "$@"
