#!/bin/sh
# An Epilog for Slurm 23.02 or later, on nodes that run `rocprof-bpf agent`. It leaves the job's user a
# folder beside the job's output, with a report of what the agent still holds of that job.

# Slurm gives an epilog no search path.
PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
folder=$SLURM_JOB_WORK_DIR/rocprof-bpf-$SLURM_JOB_ID-$SLURMD_NODENAME

# The user does the writing, so no link in their folder can lead root astray. `mkdir` fails if
# someone else has prepared that name.
# shellcheck disable=SC2016
as_the_user='
    umask 077
    mkdir -m 700 "$0" && cd "$0" && cat > job_results.rpb &&
        rocprof-bpf report job_results.rpb --html report.html > report.txt'

scratch=$(mktemp -d) || exit 0
# The node stays closed to the next job meanwhile, so nothing here may wait for long.
# `--job` leaves the other jobs out, and `--process` fails if that leaves nothing.
timeout 60 rocprof-bpf dump --job "$SLURM_JOB_ID" --process "$SLURM_JOB_ID" \
    --from "$SLURM_JOB_START_TIME" -f rpb -d "$scratch" -o job &&
    timeout 60 setpriv --reuid "$SLURM_JOB_UID" --regid "$SLURM_JOB_GID" --init-groups \
        env -i PATH="$PATH" sh -c "$as_the_user" "$folder" < "$scratch/job_results.rpb"
rm -rf "$scratch"

# Slurm drains a node whose epilog fails, and a job that used no GPU has no dump.
exit 0
