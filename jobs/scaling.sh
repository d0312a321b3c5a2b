#!/bin/bash
# Strong and weak scaling over a list of rank counts, here or under SLURM:
#     jobs/scaling.sh jobs/scaling.toml runs/scaling 1 2
#     sbatch --ntasks=64 --exclusive jobs/scaling.sh jobs/scaling.toml runs/scaling 1 4 16 64
#     python analysis/scaling.py runs/scaling
# Strong scaling keeps the file's cohort. Weak scaling gives each rank CLIENTS_A_RANK clients a round.
#SBATCH --job-name=mpifed-scaling
#SBATCH --time=1:00:00
set -euo pipefail

if (($# < 3)); then
    echo "Usage: [REPEATS=3] [CLIENTS_A_RANK=10] [SETTINGS='KEY=VALUE ...'] $0 FILE OUT RANKS..." >&2
    exit 2
fi
file=$1 out=$2
shift 2
read -ra launcher <<< "${MPIFED_LAUNCHER:-mpirun}"
read -ra settings <<< "${SETTINGS:-}"

# Repeats are outermost, so that a slow spell of the machine does not fall on one rank count.
for repeat in $(seq "${REPEATS:-3}"); do
    for ranks in "$@"; do
        run=("${launcher[@]}" -n "$ranks" mpifed run "$file" "${settings[@]}" --quiet)
        "${run[@]}" --out "$out/strong/ranks=$ranks,repeat=$repeat"
        "${run[@]}" --out "$out/weak/ranks=$ranks,repeat=$repeat" \
            cohort.kind=uniform cohort.size=$((ranks * ${CLIENTS_A_RANK:-10}))
    done
done
echo "Now run: python analysis/scaling.py $out"
