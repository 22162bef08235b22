#!/bin/bash
# Run a study through a real one-node Slurm on loopback, pre-empt one of its jobs, and let
# another reach its time limit.
# As root, after `make test` and `apt-get install slurm-wlm`: tests/jobs/slurm.sh
set -euo pipefail
cd "$(dirname "$0")/../.."
python=${PYTHON:-$PWD/.venv/bin/python}
work=$(mktemp -d)
export SLURM_CONF=$work/slurm.conf
trap 'scancel --me; kill $(jobs -p); wait; rm -rf "$work"' EXIT

cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$work/munge.socket,cred_expire=10
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=1 RealMemory=4000
PartitionName=low Nodes=node PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
CONF

chmod 755 "$work"
mungekey --create --keyfile="$work/munge.key"
munged --foreground --force --key-file="$work/munge.key" --socket="$work/munge.socket" \
    --pid-file="$work/munge.pid" --seed-file="$work/munge.seed" 2> "$work/munged.log" &
until [ -S "$work/munge.socket" ]; do sleep 0.2; done
slurmctld -D 2> "$work/slurmctld.log" &
slurmd -D -N node 2> "$work/slurmd.log" &
until sinfo --noheader 2> /dev/null | grep -q idle; do sleep 1; done

"$python" -c "from tests import tiny; tiny.save(tiny.random_model(), '$work/model')"
cat > "$work/study.toml" <<STUDY
[[grid]]
models = ["model"]
domains = ["definitions", "late-detail"]
limit = 400

[slurm]
partition = "low"
account = "lab"
time = "00:10:00"
memory = "2G"
cpus = 1
gpus = 0
STUDY
"$python" -m precompute study "$work/study.toml" --out "$work/cluster" --slurm

until compgen -G "$work/cluster/.*.partial/main/*/batch-0000003" > /dev/null; do sleep 0.1; done
sbatch --partition=urgent --mem=1G --output=/dev/null --wrap="sleep 2"
while [ -n "$(squeue --noheader)" ]; do sleep 2; done
grep -i "preempted.*requeued" "$work/slurmctld.log"

# Slurm warns a job 90 seconds before its limit, so shortening that of a running job brings it on.
"$python" -m precompute study "$work/study.toml" --out "$work/timed" --slurm
until compgen -G "$work/timed/.*.partial/main/*/batch-0000001" > /dev/null; do sleep 0.1; done
job=$(squeue --noheader --states=running --format=%A)
scancel --signal=STOP "$job"  # so that it cannot finish first; the warning wakes it
scontrol update JobId="$job" TimeLimit=2
until grep -qs "Requeued job" "$work"/timed/slurm/*log.out; do sleep 1; done
scontrol update JobId="$job" TimeLimit=10
while [ -n "$(squeue --noheader)" ]; do sleep 2; done
grep -h "this job is timed-out\|Requeued job" "$work"/timed/slurm/*log*

"$python" -m precompute study "$work/study.toml" --out "$work/local" > /dev/null
"$python" - "$work" <<'CHECK'
import sys
from pathlib import Path
from tests.running import read_stored_rows

cluster, timed, local = (
    list(map(read_stored_rows, sorted(Path(sys.argv[1], out).glob("*.duckdb"))))
    for out in ("cluster", "timed", "local")
)
assert len(local) == 2 and cluster == timed == local
print("Both cells ran through Slurm, and equal those of an uninterrupted local run.")
CHECK
