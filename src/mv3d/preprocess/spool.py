"""Meshes that a scan has read, kept on disk so that making their samples need not read them again."""

import pickle
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mv3d.storage.records import digest

_MOST_BYTES = 4 * 2**30


@dataclass
class Spool:
    """A private temporary folder. What does not fit is simply read again."""

    folder: Path
    room: int
    """The bytes that this process may still write."""

    @staticmethod
    def for_workers(count: int) -> Spool:
        folder = Path(tempfile.mkdtemp(prefix="mv3d-"))
        return Spool(folder, min(_MOST_BYTES, shutil.disk_usage(folder).free // 8) // count)

    def put(self, source: str, value: Any) -> None:
        if self.room > 0:
            with suppress(OSError):
                self.room -= (draft := self.folder / f"{digest(source)}.part").write_bytes(pickle.dumps(value))
                draft.replace(draft.with_suffix(""))

    def take(self, source: str) -> Any:
        """None where it was not kept."""
        with suppress(FileNotFoundError):
            data = (path := self.folder / digest(source)).read_bytes()
            path.unlink()
            return pickle.loads(data)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
