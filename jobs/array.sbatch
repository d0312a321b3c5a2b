#!/bin/bash
# A sweep with one run to each task of an array. A task that runs out of time requeues itself.
#     runs=$(mpifed sweep jobs/demo.toml --list | wc -l)
#     sbatch --array=0-$((runs - 1)) jobs/array.sbatch jobs/demo.toml
# SLURM's MaxArraySize allows indexes up to 1000 by default. MPIFED_OFFSET is added to each, so runs 1000 to 1499 are:
#     MPIFED_OFFSET=1000 sbatch --array=0-499 jobs/array.sbatch FILE
#SBATCH --job-name=mpifed
#SBATCH --ntasks=1
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# mpirun or srun, as in MPIFED_LAUNCHER="srun --mpi=pmix". Open MPI's mpirun needs --bind-to none.
read -ra launcher <<< "${MPIFED_LAUNCHER:-$(command -v mpirun > /dev/null && echo mpirun || echo srun)}"
if [[ ${launcher[0]} == *mpirun ]]; then
    # Intel's mpirun is a script around this program, and would die of the signal below.
    hydra=$(dirname "$(command -v "${launcher[0]}")")/mpiexec.hydra
    [[ $("${launcher[0]}" --version) == *Intel* && -x $hydra ]] && launcher[0]=$hydra
    [[ ${MPIFED_LAUNCHER:-} || -z ${SLURM_NTASKS:-} ]] || launcher+=(-n "$SLURM_NTASKS")
fi

# SLURM warns only this shell (the B: above), and a trap runs only while the shell is in `wait`.
trap 'woken=1; kill -USR1 "$child" 2> /dev/null' USR1
trap 'woken=1 cancelled=1' TERM
index=$((${SLURM_ARRAY_TASK_ID:?Submit this with sbatch --array} + ${MPIFED_OFFSET:-0}))
"${launcher[@]}" mpifed sweep "$@" --index "$index" &
child=$!
while woken=; wait "$child"; status=$?; [[ $woken ]]; do :; done

if [[ $status == 75 && -z ${cancelled:-} ]]; then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit "$status"
