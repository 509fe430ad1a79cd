#!/bin/bash
# Runs a job on one node, and carries on after preemption or the time limit: sbatch deploy/slurm.sbatch JOB.yaml
#SBATCH --job-name=livingness
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -u

job=${1:?name a job file}
most_requeues=20

# USR1 warns of the time limit. TERM is preemption or scancel: Slurm requeues after the one, and not the other.
out_of_time=false
trap 'out_of_time=true; kill -TERM "$!"' USR1
trap 'kill -TERM "$!" 2>/dev/null' TERM

# In the background, as bash runs no trap while it waits for a command in the foreground.
livingness run "$job" &
run=$!

# A trap cuts a wait short, so wait until the run has ended, and then once more for its status.
while kill -0 "$run" 2>/dev/null; do wait "$run"; done
wait "$run"
status=$?

if $out_of_time && ((status != 0 && ${SLURM_RESTART_COUNT:-0} < most_requeues)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
