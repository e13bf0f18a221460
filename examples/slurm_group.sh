#!/usr/bin/env bash
# The group level on one node. A job that is requeued, or submitted again, resumes.
#   sbatch examples/slurm_group.sh INPUT OUTPUT --target COLUMN [OPTIONS]
# For a container: export NEUROPVS="apptainer run --cleanenv --bind /data neuropvs.sif"
#SBATCH --job-name=neuropvs-group
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail
read -ra neuropvs <<<"${NEUROPVS:-neuropvs}"

# Not every site enforces a job's share with a cgroup, so state it.
limits=(--n-jobs "${SLURM_CPUS_PER_TASK:-1}")
if [ "${SLURM_MEM_PER_NODE:-0}" != 0 ]; then limits+=(--memory-gb "${SLURM_MEM_PER_NODE}e-3"); fi

"${neuropvs[@]}" "$1" "$2" group "${limits[@]}" "${@:3}"
