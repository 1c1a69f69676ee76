"""Started by an MPI launcher in place of each rank: moves to the rank's host of the rig, and runs it there.

Usage: rank.py HOME_NAMESPACE RANKS LOG_DIRECTORY COMMAND...
"""

import ctypes
import os
import re
import select
import socket
import sys

CLONE_NEWNET = 0x40000000
PMIX_ADDRESS = re.compile(r"tcp4://127\.0\.0\.1:(\d+)")


def enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter the network namespace")


def host_count() -> int:
    count = 0
    while any(f"RIG_{kind}_{count}" in os.environ for kind in ("NETNS", "DEVICES", "ENV")):
        count += 1
    return max(count, 1)


def apply_settings(host: int) -> None:
    inherited = os.environ.get("BRAID_DEVICES", "udp:lo")
    os.environ["BRAID_DEVICES"] = os.environ.get(f"RIG_DEVICES_{host}", inherited)
    for setting in os.environ.get(f"RIG_ENV_{host}", "").split():
        name, _, value = setting.partition("=")
        os.environ[name] = value


def relay(listener: socket.socket, port: int, rank_process: int) -> None:
    """Forwards each connection to the launcher's port, until the rank ends."""
    partners: dict[socket.socket, socket.socket] = {}
    while True:
        ready = select.select([listener, rank_process, *partners], [], [])[0]
        if ready == [rank_process]:
            return
        if listener in ready:
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            partners |= {near: far, far: near}
        for source in [end for end in partners if end in ready]:
            try:
                data = source.recv(1 << 16)
                partners[source].sendall(data)
            except OSError:
                data = b""
            if not data:
                partners.pop(partners[source]).close()
                partners.pop(source)
                source.close()
                break


def keep_in_touch(launcher_namespace: int) -> None:
    """Open MPI's launcher listens on its own loopback, so leave a relay there. MPICH passes a socket."""
    names = [name for name, value in os.environ.items() if name.startswith("PMIX_") and PMIX_ADDRESS.search(value)]
    if not names:
        return
    port = int(PMIX_ADDRESS.findall(os.environ[names[0]])[0])
    rank_process = os.pidfd_open(os.getpid())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        if os.fork() == 0:
            enter(launcher_namespace)
            relay(listener, port, rank_process)
            os._exit(0)
        for name in names:
            os.environ[name] = PMIX_ADDRESS.sub(f"tcp4://127.0.0.1:{listener.getsockname()[1]}", os.environ[name])


def main() -> None:
    home, ranks, logs, *command = sys.argv[1:]
    rank = int(os.environ.get("PMIX_RANK") or os.environ["PMI_RANK"])
    host = rank * min(host_count(), int(ranks)) // int(ranks)

    # One file each, because a launcher may interleave the ranks' lines.
    log = os.open(f"{logs}/rank{rank}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)

    launcher_namespace = os.open("/proc/self/ns/net", os.O_RDONLY)
    # A namespace is given by name or by path, and os.path.join leaves an absolute path unchanged.
    enter(os.open(os.path.join("/run/netns", os.environ.get(f"RIG_NETNS_{host}", home)), os.O_RDONLY))
    keep_in_touch(launcher_namespace)
    apply_settings(host)
    os.execvp(command[0], command)


main()
