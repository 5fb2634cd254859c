#!/bin/bash
#SBATCH --job-name=mpimr-alu
#SBATCH --ntasks=3
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
#
# From sequences to families: alignment, a 3-D map and clusters, each of which resumes after a requeue.
#
#   sbatch --ntasks=257 slurm/alu_pipeline.sbatch AluY.fa 8 families
#
# Submit it from mpimr's repository, or set JOBS to the folder that has alu_pipeline.py.
set -euo pipefail

exec mpimr batch --launcher "${LAUNCHER:-auto}" -- \
    run --checkpoint "checkpoints/$SLURM_JOB_ID" --fault-tolerant "${JOBS:-jobs}/alu_pipeline.py" "$@"
