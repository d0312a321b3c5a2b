#!/bin/bash
# A run or a sweep on four nodes with one GPU a rank, requeued at each time limit until it is done:
#     sbatch jobs/gpu.sbatch sweep jobs/cifar10_vgg11.toml
# Keep --ntasks-per-node equal to the GPUs of a node. `mpifed plan FILE --ranks 16` tells the memory a rank.
#SBATCH --job-name=mpifed
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=4G
#SBATCH --time=4:00:00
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
"${launcher[@]}" mpifed "$1" "$2" run.device=cuda "${@:3}" &
child=$!
while woken=; wait "$child"; status=$?; [[ $woken ]]; do :; done

if [[ $status == 75 && -z ${cancelled:-} ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
