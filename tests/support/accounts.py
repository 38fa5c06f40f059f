"""Users without an entry in /etc/passwd, whom the kernel judges like any other."""

import os
import subprocess
from dataclasses import dataclass

from tests.support.programs import RACKPULSE, require, unavailable


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int
    further_gid: int | None = None

    def rackpulse(self, *arguments, umask=0o022, **options):
        """It may read everything, as Python may lie in root's home. It writes and chmods as any user."""
        reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        return self._run(*reading, RACKPULSE, *arguments, umask=umask, **options)

    def readable(self, folder):
        """The files below the folder that this user can open, even where it cannot list them."""
        script = 'for file; do if true < "$file"; then echo "$file"; fi; done'
        return set(self._run("sh", "-c", script, "-", *files_in(folder)).stdout.splitlines())

    def _run(self, *command, stdout=subprocess.PIPE, **options):
        require("setpriv")
        groups = f"--groups={self.further_gid}" if self.further_gid else "--clear-groups"
        setpriv = ["setpriv", f"--reuid={self.uid}", f"--regid={self.gid}", groups]
        return subprocess.run(
            [*setpriv, *map(str, command)], stdout=stdout, stderr=subprocess.PIPE, text=True, **options
        )


def require_root():
    if os.geteuid() != 0:
        unavailable("acting as other users needs root")


def files_in(folder):
    return {str(path) for path in folder.rglob("*") if path.is_file()}
