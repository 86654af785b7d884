#!/usr/bin/env bash
# Usage: RUNTIME=runtime sbatch configs/slurm.sbatch EXP.toml [KEY=VALUE ...]
# RUNTIME names the program. Without it, the script runs a checkout's build/bin/runtime.
# Set the nodes, the GPUs and the time limit for your cluster. See docs/clusters.md.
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

# Status 138 is 128 + SIGUSR1: the time limit is near, and the run has saved. Requeue to resume it.
if ((status == 138)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
