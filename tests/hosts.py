"""Run a command with one rank on each of several hosts, made of network namespaces. Needs root.

    python tests/hosts.py HOSTS [--rate 1gbit] [--login] -- COMMAND...

The hosts, their bridge and the launcher all live in private namespaces, which go with the command.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from mpimr.launch import mpiexec

NET = "10.213.0"
# Stands in for ssh. A host has its own network, name, shared memory and disk.
AGENT = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec "$host" unshare --uts --ipc sh -c \\
    "hostname $host; mount -t tmpfs tmpfs /dev/shm; mount --bind /run/$host /run/disk; $*"
"""
# The hosts are one machine. Ranks must yield its cores, and must not reach other hosts through its memory.
SHARED_HARDWARE = {"OMPI_MCA_mpi_yield_when_idle": "1", "FI_PROVIDER": "tcp", "UCX_TLS": "self,tcp"}
PRIVATELY = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]


def possible():
    """Whether this machine has the tools and the rights to make hosts."""
    tools = all(map(shutil.which, ["unshare", "ip", "tc"]))
    return tools and subprocess.run([*PRIVATELY, "true"], capture_output=True).returncode == 0


def shell(*lines):
    subprocess.run(["sh", "-ec", "\n".join(lines)], check=True)


def build(count, rate):
    """Return the hosts' names. ``rate`` limits each host's link, in each direction."""
    names = [f"host{number}" for number in range(count)]
    known = [f"{NET}.{number + 1} {name}" for number, name in enumerate(names)]
    shell("mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /dev/shm; mkdir /run/disk")
    Path("/run/ssh").write_text(AGENT)
    Path("/run/hosts").write_text("\n".join(["127.0.0.1 localhost", f"{NET}.254 login", *known, ""]))
    shell(
        "hostname login; mount --bind /run/hosts /etc/hosts; chmod +x /run/ssh",
        # Else a bridge borrows a port's MAC address, and changes it when that host goes.
        "ip link set lo up; ip link add eth0 address 02:00:00:00:00:fe type bridge",
        f"ip address add {NET}.254/24 dev eth0; ip link set eth0 up",
    )
    for name in names:
        power_on(name)
        if rate:
            limit = f"root tbf rate {rate} burst 128kb latency 50ms"
            shell(f"tc qdisc add dev {name} {limit}; tc -n {name} qdisc add dev eth0 {limit}")
    return names


def settings(agent):
    """The variables by which each MPI library reaches the hosts: through ``agent``, and over TCP."""
    open_mpi = {"PRTE_MCA_plm_ssh_agent": agent, "PRTE_MCA_plm_ssh_no_tree_spawn": "1"}
    open_mpi |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp,sm", "OMPI_MCA_osc": "^ucx"}
    mpich = {"HYDRA_LAUNCHER": "ssh", "HYDRA_LAUNCHER_EXEC": agent, "HYDRA_IFACE": "eth0"}
    intel = {"I_MPI_HYDRA_BOOTSTRAP": "ssh", "I_MPI_HYDRA_BOOTSTRAP_EXEC": agent, "I_MPI_HYDRA_IFACE": "eth0"}
    return SHARED_HARDWARE | open_mpi | mpich | intel | {"MPIMR_DATA_ROOT": "/run/disk/data"}


def power_on(name):
    """Put a host on the network, with nothing running. After ``power_off``, its disk is as it was."""
    number = int(name.removeprefix("host")) + 1
    shell(
        f"mkdir -p /run/{name}; ip netns add {name}; ip link delete {name} 2>/dev/null || true",
        f"ip link add {name} type veth peer name eth0 address 02:00:00:00:00:{number:02x} netns {name}",
        f"ip link set {name} master eth0 up; ip -n {name} address add {NET}.{number}/24 dev eth0",
        f"ip -n {name} link set eth0 up; ip -n {name} link set lo up",
    )


def power_off(name):
    """End all that runs on a host, and take it off the network."""
    shell(f"pids=$(ip netns pids {name}); ip netns delete {name}; kill -KILL $pids || true")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("hosts", type=int)
    parser.add_argument("--rate", help="of each link, as tc writes it")
    parser.add_argument("--login", action="store_true", help="run the command once, beside the hosts")
    parser.add_argument("command", nargs="+")
    given = parser.parse_args()
    if os.getpid() != 1:
        os.execvp(PRIVATELY[0], [*PRIVATELY, sys.executable, *sys.argv])
    names = build(given.hosts, given.rate)
    variables, ranks = os.environ | settings("/run/ssh"), []
    if not given.login:  # a launcher that is run by hand needs what mpimr would otherwise arrange
        variables |= mpiexec.settings(one_host=False)
        ranks = [mpiexec.find(), "-host", ",".join(names), "-n", str(len(names))]
    # Open MPI names its folders by process id, and those start again from 1 here.
    with tempfile.TemporaryDirectory(prefix="hosts-", ignore_cleanup_errors=True) as private:
        command = subprocess.Popen([*ranks, *given.command], env=variables | {"TMPDIR": private})
        while (ended := os.wait())[0] != command.pid:  # as the first process here, it must reap the orphans
            pass
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(main())
