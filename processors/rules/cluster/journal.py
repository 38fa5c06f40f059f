"""The state of the cluster's rules on disk. It is written before its alerts go out, and holds them."""

from pathlib import Path

import msgspec

from rackpulse.processors.rules.cluster.engine import ClusterState
from rackpulse.processors.rules.episodes import Revision
from rackpulse.system.errors import describe
from rackpulse.system.files import replacing, sync
from rackpulse.system.logs import log


class Entry(msgspec.Struct):
    generation: int = 0
    state: ClusterState = msgspec.field(default_factory=ClusterState)
    outbox: list[tuple[int, Revision]] = []
    """Revisions that may not have been published yet, each with the generation that made it."""


class Journal:
    """Each generation can be written once, so of two processors that both think it theirs, one fails."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def generation(self) -> int:
        return max((int(file.stem) for file in self._files()), default=0)

    def load(self) -> Entry:
        while files := self._files():
            try:
                return msgspec.msgpack.decode(files[-1].read_bytes(), type=Entry)
            except FileNotFoundError:  # Another processor has just saved a newer one.
                continue
            except (msgspec.DecodeError, ValueError) as error:
                aside = files[-1].rename(files[-1].with_suffix(".damaged"))
                log.warning("Set aside the state of the cluster's rules %s: %s", aside, describe(error))
        return Entry()

    def save(self, entry: Entry) -> bool:
        """Say whether it is now the newest."""
        if not self._folder.exists():
            self._folder.mkdir(exist_ok=True)
            sync(self._folder.parent)
        file = self._folder / f"{entry.generation:020}.msgpack"
        try:
            with replacing(file, only_if_new=True) as scratch:
                scratch.write_bytes(msgspec.msgpack.encode(entry))
        except FileExistsError:
            return False
        files = self._files()
        for older in files[:-2]:  # The last but one stands in if the last is damaged.
            older.unlink(missing_ok=True)
        return files[-1] == file

    def _files(self) -> list[Path]:
        return sorted(file for file in self._folder.glob("*.msgpack") if file.stem.isdigit())
