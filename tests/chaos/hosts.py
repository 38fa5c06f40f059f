"""A machine for a processor: network and mount namespaces of its own, and links that can be cut."""

import ctypes
import os
import socket
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from tests.support.programs import require, unavailable

# Its own disk takes the place of the run's folder, and all else becomes read-only.
_ISOLATE = """
mount --bind "$1" "$2" || exit
findmnt --raw --noheadings --output TARGET | while read -r target; do
    [ "$target" = "$2" ] || mount -o remount,bind,ro "$target" 2> /dev/null
done
if [ -w . ]; then echo "Traceback: the repository is still writable"; exit 1; fi
shift 2
exec "$@"
"""


class Host(ExitStack):
    """Its only interface is loopback. There, each port of `links` is relayed to the same port outside."""

    def __init__(self, disk, shown_as, links):
        super().__init__()
        require("ip", "findmnt")
        name = f"rackpulse-{uuid.uuid4().hex[:8]}"
        if os.geteuid() != 0 or subprocess.run(["ip", "netns", "add", name]).returncode:
            unavailable("making a network namespace needs root")
        self.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        subprocess.run(["ip", "-netns", name, "link", "set", "lo", "up"], check=True)
        self.disk = disk
        self.inside = ["ip", "netns", "exec", name, "sh", "-c", _ISOLATE, "isolate", disk, shown_as]
        self._is_up = {link: threading.Event() for link in links}
        for link, ports in links.items():
            self._is_up[link].set()
            for port in ports:
                listener = self.enter_context(_listen_in(name, port))
                self.callback(listener.shutdown, socket.SHUT_RDWR)
                _in_background(_relay_all, listener, port, self._is_up[link])

    @contextmanager
    def cut_off_from(self, link):
        """Nothing passes, and nothing is refused. As with TCP, what was under way arrives afterwards."""
        self._is_up[link].clear()
        try:
            yield
        finally:
            self._is_up[link].set()


def _listen_in(namespace, port):
    def listen():
        with open(f"/run/netns/{namespace}") as handle:
            assert ctypes.CDLL(None).setns(handle.fileno(), 0) == 0
        return socket.create_server(("127.0.0.1", port))

    with ThreadPoolExecutor(1) as own_thread:  # Only that thread changes its namespace.
        return own_thread.submit(listen).result()


def _relay_all(listener, port, is_up):
    with suppress(OSError):
        while True:
            _in_background(_relay, listener.accept()[0], port, is_up)


def _relay(inner, port, is_up):
    is_up.wait()
    with suppress(OSError), inner, socket.create_connection(("127.0.0.1", port)) as outer:
        for end in (inner, outer):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = _in_background(_copy, outer, inner, is_up)
        _copy(inner, outer, is_up)
        replies.join()


def _copy(source, target, is_up):
    with suppress(OSError):
        while (content := source.recv(65536)) and is_up.wait():
            target.sendall(content)
    is_up.wait()
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
