#!/bin/bash
# A real one-node SLURM on loopback, to try job scripts on. Needs root, and Debian's
# slurmctld, slurmd, slurm-client and munge.
#     jobs/local_slurm.sh start /tmp/slurm && export SLURM_CONF=/tmp/slurm/slurm.conf
#     jobs/local_slurm.sh stop /tmp/slurm
# The node claims 16 CPUs and two pretend GPUs, whatever the machine has.
set -euo pipefail
PATH=$PATH:/usr/sbin

free_port() {
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

configure() {
    local host
    host=$(hostname -s)
    cat > slurm.conf << END
ClusterName=local
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$PWD/munge.sock,cred_expire=10
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
GresTypes=gpu
NodeName=$host NodeAddr=127.0.0.1 CPUs=16 RealMemory=8000 Gres=gpu:2
PartitionName=debug Nodes=ALL Default=YES State=UP
END
    echo "CgroupPlugin=cgroup/v1" > cgroup.conf
    echo "Name=gpu File=$PWD/gpu[0-1]" > gres.conf
    for gpu in 0 1; do
        [[ -e gpu$gpu ]] || mknod "gpu$gpu" c 1 $((3 + 2 * gpu))  # copies of /dev/null and /dev/zero
    done
}

start() {
    chmod 755 .
    mkdir -p state spool
    configure
    mungekey --create --force --keyfile="$PWD/munge.key"
    munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.sock" --pid-file="$PWD/munged.pid" \
        --log-file="$PWD/munged.log" --seed-file="$PWD/munged.seed"
    slurmctld -c
    slurmd
    for _ in {1..60}; do
        [[ $(sinfo --noheader --format=%t 2> /dev/null) == idle ]] && return
        sleep 0.5
    done
    echo "The node did not come up. See the logs in $PWD." >&2
    stop
    exit 1
}

stop() {
    timeout 10 scancel --user=root || true
    for _ in {1..20}; do
        [[ $(timeout 2 squeue --noheader 2> /dev/null) ]] || break
        sleep 0.5
    done
    for daemon in slurmd slurmctld munged; do
        if [[ -s $daemon.pid ]]; then kill "$(< $daemon.pid)" || true; fi
    done
}

if [[ $# != 2 || ! $1 =~ ^(start|stop)$ ]]; then
    echo "Usage: $0 start|stop FOLDER" >&2
    exit 2
fi
mkdir -p "$2"
cd "$2"
export SLURM_CONF=$PWD/slurm.conf
"$1"
