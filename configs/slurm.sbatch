#!/usr/bin/env bash
# Usage: sbatch configs/slurm.sbatch EXP.toml [KEY=VALUE ...]
# Set the hosts, the GPUs and the time for your cluster. docs/clusters.md explains the rest.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

srun --kill-on-bad-exit=1 "${RUNTIME:-build/bin/runtime}" run "$@"
status=$?

# 128 + SIGUSR1: the time is nearly up, and the run has saved. It resumes when the job starts again.
if ((status == 138)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
