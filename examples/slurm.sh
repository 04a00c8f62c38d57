#!/bin/bash
# One run on several hosts: sbatch examples/slurm.sh RECIPE --out FOLDER, and any other options of `train`.
# A job that is requeued resumes from its last checkpoint, on however many hosts it then has.
# Put the run folder on a shared disk, since a requeued job may get another first host.
#SBATCH --job-name=counterplay
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --requeue
set -euo pipefail

# This script runs on the job's first host. That gets the first rank, which alone uses the run folder.
export MASTER_ADDR=${MASTER_ADDR:-$SLURMD_NODENAME} MASTER_PORT=${MASTER_PORT:-29500}

# In single quotes, since each host has its own SLURM_NODEID.
srun --kill-on-bad-exit=1 bash -c 'exec torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --node-rank "$SLURM_NODEID" --nproc-per-node "${RANKS_PER_HOST:-gpu}" \
    --master-addr "$MASTER_ADDR" --master-port "$MASTER_PORT" \
    -m counterplay train "$@"' torchrun "$@"
