"""A Slurm cluster of the tests' own: a controller and three nodes, in a network namespace.

Only the GPUs are doubled. Slurm books device files that are not cards, and each node's jobs see
that node's cards through the NVML double. The nodes share all files but those in `login_only`.
"""

import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.rig.gpus import Gpus
from tests.rig.missing import RigUnavailable
from tests.rig.scratch import scratch_folder
from tests.rig.waiting import wait_until

# By node: its cards. The first two are the partition `gpu`; all are in `main`, the default.
NODES = {"n1": ("L4", "L4"), "n2": ("L4", "L40S"), "n3": ()}
NODE_CPUS, NODE_MIB = 8, 65536
SAMPLED_NODE = "n3"  # where Slurm samples a job's memory; the others give each job a cgroup
_CLIENTS = ("sbatch", "scancel", "scontrol", "sinfo", "squeue")
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"

_CONFIG = """
ClusterName=rig
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
TaskProlog={folder}/prolog
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
DebugFlags=NO_CONF_HASH
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
KillWait=5
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
{nodes}
PartitionName=main Nodes=ALL Default=YES
PartitionName=gpu Nodes=n1,n2 MaxTime=2:00:00
PartitionName=urgent Nodes=ALL PriorityTier=2 Hidden=YES
"""
_SAMPLING = """
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
JobAcctGatherParams=OverMemoryKill
"""
_START_NODE = 'mount -t tmpfs none "$1" && SLURM_CONF=$2 exec slurmd -D -N "$3"'


class Slurm:
    """A context manager. Its clients work only through `ask` and `serve`."""

    def __init__(self, nvml_library):
        if os.geteuid() != 0:
            raise RigUnavailable("only root can start a private Slurm")
        for program in ("slurmctld", "slurmd", "munged", "ip", "nsenter", *_CLIENTS):
            if not shutil.which(program, path=_PATH):
                raise RigUnavailable(f"a private Slurm needs {program}")
        self._library = nvml_library
        self._daemons = {}
        self.gpus = {}

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = folder = stack.enter_context(scratch_folder("slurm"))
            self._name = folder.name
            self._run("ip", "netns", "add", self._name)
            stack.callback(self._run, "ip", "netns", "delete", self._name)
            # Slurm resolves no address on a machine that has only loopback.
            for line in (
                "link set lo up",
                "link add near type veth peer name far",
                "address add 192.0.2.1/24 dev near",
                "link set near up",
                "link set far up",
            ):
                self._run(*self._in_namespace("ip", *line.split()))
            self.login_only = folder / "tmp"
            self.has_cgroups = self._lend_cgroup(stack)
            self._write_files()
            stack.callback(self._stop_all)
            munge = "socket", "key-file", "pid-file", "seed-file"
            files = "munge.sock", "munge.key", "munge.pid", "munge.seed"
            flags = [f"--{flag}={folder}/{file}" for flag, file in zip(munge, files, strict=True)]
            self._start("munged", "munged", "--foreground", "--force", *flags)
            wait_until((folder / "munge.sock").exists)
            self.start_controller()
            for node in NODES:
                is_sampled = node == SAMPLED_NODE or not self.has_cgroups
                config = folder / ("slurm.conf" if is_sampled else "cgroups.conf")
                script = "sh", "-c", _START_NODE, "sh", self.login_only, config, node
                self._start(node, "unshare", "--mount", "--propagation=slave", *script)
            try:
                self.wait_until_idle()
            except TimeoutError:
                raise RigUnavailable(f"Slurm did not start:\n{self._logs()}") from None
            stack.callback(self.clear)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def serve(self, lab):
        """Let the lab's commands reach it. Returns the file that lists what they ask of it."""
        log = lab.root / "slurm-commands"
        log.touch()
        lab.env |= {
            "PATH": f"{self.folder}/bin:{lab.environment()['PATH']}",
            "SLURM_CONF": f"{self.folder}/slurm.conf",
            "TASKBERTH_TEST_SLURM_LOG": str(log),
        }
        return log

    def ask(self, *command, check=True):
        result = self._run(*self._in_namespace(*map(str, command)), check=check)
        return result.stdout.strip()

    def jobs(self, states="pending,running", fields="%i"):
        return self.ask("squeue", "-ah", f"--states={states}", f"--format={fields}").splitlines()

    def occupy(self, *flags):
        """Start somebody else's job, and return its id once it runs."""
        flags = "--parsable", "--output=/dev/null", "--job-name=other", "--mem=1G", *flags
        job = self.ask("sbatch", *flags, "--wrap=exec sleep 600")
        wait_until(lambda: job in self.jobs("running"))
        return job

    def clear(self):
        self.ask("scancel", "--user=0", check=False)
        self.ask("scontrol", "update", f"nodename={','.join(NODES)}", "state=resume", check=False)
        self.wait_until_idle()

    def wait_until_idle(self):
        def states():
            return self.ask("sinfo", "-hN", "-p", "main", "--format=%T", check=False).split()

        wait_until(lambda: states() == ["idle"] * len(NODES), timeout=60)

    def start_controller(self):
        self._start("slurmctld", "slurmctld", "-D")

    def stop_controller(self):
        _stop(self._daemons.pop("slurmctld"))

    def _in_namespace(self, *command):
        return ["nsenter", f"--net=/run/netns/{self._name}", *command]

    def _variables(self):
        return {"PATH": _PATH, "SLURM_CONF": f"{self.folder}/slurm.conf"}

    def _run(self, *command, check=True):
        result = subprocess.run(command, env=self._variables(), capture_output=True, text=True)
        if check and result.returncode:
            raise RigUnavailable(f"`{' '.join(command)}` failed: {result.stderr.strip()}")
        return result

    def _start(self, name, *command):
        with (self.folder / f"{name}.log").open("ab") as log:
            self._daemons[name] = subprocess.Popen(
                self._in_namespace(*command),
                env=self._variables(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _stop_all(self):
        for daemon in reversed(self._daemons.values()):
            _stop(daemon)

    def _logs(self):
        return "\n".join(path.read_text()[-1000:] for path in self.folder.glob("*.log"))

    def _lend_cgroup(self, stack):
        """One below our own stands for the memory hierarchy. Slurm's cgroup v2 needs systemd."""
        own = re.search(r":memory:(.*)", Path("/proc/self/cgroup").read_text())
        if not own:
            return False
        try:
            (top := Path(f"/sys/fs/cgroup/memory{own[1]}", self._name)).mkdir()
        except OSError:
            return False
        stack.callback(_remove_cgroups, top)
        (self.folder / "memory").symlink_to(top)
        return True

    def _write_files(self):
        folder, nodes, gres = self.folder, [], []
        for name in ("bin", "state", "spool", "dev", self.login_only.name):
            (folder / name).mkdir()
        for port, (node, models) in enumerate(NODES.items(), 17001):
            (folder / node).mkdir()
            self.gpus[node] = Gpus(self._library, folder / node)
            self.gpus[node].install(*models)
            for index, model in enumerate(models):
                device = folder / "dev" / f"{node}-card{index}"
                os.mknod(device, 0o20600, os.makedev(1, (3, 5)[index]))  # as null and zero
                gres.append(f"NodeName={node} Name=gpu Type={model.lower()} File={device}\n")
            counts = ",".join(f"gpu:{m.lower()}:{models.count(m)}" for m in dict.fromkeys(models))
            nodes.append(
                f"NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} "
                f"CPUs={NODE_CPUS} RealMemory={NODE_MIB}" + (f" Gres={counts}" if counts else "")
            )
        host = os.uname().nodename.partition(".")[0]
        config = _CONFIG.format(folder=folder, host=host, nodes="\n".join(nodes))
        (folder / "slurm.conf").write_text(config + _SAMPLING)
        (folder / "cgroups.conf").write_text(config + "TaskPlugin=task/cgroup\n")
        (folder / "cgroup.conf").write_text(
            f"CgroupMountpoint={folder}\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n"
        )
        (folder / "gres.conf").write_text("".join(gres))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        _write_script(
            folder / "prolog", f"echo export NVML_DOUBLE_CARDS={folder}/$SLURMD_NODENAME/cards"
        )
        for client in _CLIENTS:
            real = " ".join(self._in_namespace(shutil.which(client, path=_PATH)))
            note = f'echo "{client} $*" >> "$TASKBERTH_TEST_SLURM_LOG"'
            _write_script(folder / "bin" / client, f'{note}\nexec {real} "$@"')


def _remove_cgroups(top):
    for folder, _, _ in top.walk(top_down=False):
        with suppress(OSError):
            folder.rmdir()


def _write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def _stop(daemon):
    daemon.terminate()
    try:
        daemon.wait(timeout=20)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(daemon.pid, signal.SIGKILL)
        daemon.wait()
