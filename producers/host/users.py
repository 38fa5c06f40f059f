"""Users' names."""

import pwd
from contextlib import suppress
from pathlib import Path

from rackpulse.model.readings import wire_text
from rackpulse.producers.runtime.guard import Guard
from rackpulse.system.text import file_text


class UserNames:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._names: dict[int, str] = {}

    def of(self, guard: Guard, uid: int) -> str:
        """The directory may be slow or away, and then the number has to do."""
        if uid not in self._names and (name := guard.call("", "user names", self._look_up, uid)):
            self._names[uid] = wire_text(name)
        return self._names.get(uid, str(uid))

    def _look_up(self, uid: int) -> str | None:
        with suppress(KeyError, OSError):
            if self._root == Path("/"):
                return pwd.getpwuid(uid).pw_name
            accounts = file_text(self._root / "etc/passwd").splitlines()
            return {fields[2]: fields[0] for line in accounts if len(fields := line.split(":")) > 2}[str(uid)]
        return None
