#!/usr/bin/env bash
# The participant level as a job array. Each job takes every Nth row of INPUT/participants.tsv.
#   sbatch examples/slurm_participants.sh INPUT OUTPUT [OPTIONS]
# For a container: export NEUROPVS="apptainer run --cleanenv --bind /data neuropvs.sif"
#SBATCH --job-name=neuropvs-participants
#SBATCH --array=0-19
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --time=01:00:00
set -euo pipefail
input=$1 output=$2
read -ra neuropvs <<<"${NEUROPVS:-neuropvs}"

labels=()
while read -r label; do
    # A label with no maps would stop the job.
    if [ -d "$input/$label" ]; then labels+=("$label"); fi
done < <(awk -F '[\t\r]' -v job="$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))" -v jobs="$SLURM_ARRAY_TASK_COUNT" \
    'NR > 1 && (NR - 2) % jobs == job { print $1 }' "$input/participants.tsv")
if [ ${#labels[@]} = 0 ]; then
    echo "No participant of $input/participants.tsv falls to this job."
    exit 0
fi

"${neuropvs[@]}" "$input" "$output" participant --participant-label "${labels[@]}" \
    --n-jobs "${SLURM_CPUS_PER_TASK:-1}" "${@:3}"
