"""When --prune may drop shapes from a dataset or an index."""

import logging
import posixpath
from collections.abc import Collection
from pathlib import Path

from mv3d.errors import UsageError
from mv3d.storage.folder import Folder

_ALWAYS_SMALL, _LARGE_SHARE = 2, 1 / 3

log = logging.getLogger(__name__)


def check_pruning(folder: Folder, gone: Collection[str], total: int, allowed: int | None) -> None:
    """Refuse a large loss, and one that looks like a drive that is not mounted, unless `allowed` covers it.

    `gone` are the lost files' paths below `folder`, of the `total` that came from there.
    """
    if not gone:
        return
    loss = f"--prune would drop {len(gone):,} of {total:,} shapes, such as {min(gone)}"
    consent = f"Nothing was changed. If that is meant, add --max-pruned {len(gone)}."
    if allowed is not None:
        if len(gone) > allowed:
            raise UsageError(f"{loss}, which is more than --max-pruned {allowed}. {consent}")
    elif unmounted := _unmounted(folder, gone):
        raise UsageError(f"{loss}, and {unmounted}. Is a drive not mounted? {consent}")
    elif len(gone) > max(_ALWAYS_SMALL, _LARGE_SHARE * total):
        raise UsageError(f"{loss}. Check that {folder} is whole. {consent}")
    log.info("Dropping %s shapes whose files are gone, such as %s.", f"{len(gone):,}", min(gone))


def _unmounted(folder: Folder, gone: Collection[str]) -> str | None:
    """A link on the way to a lost file that leads nowhere, or to an empty folder."""
    if not folder.is_local:
        return None
    parents = {parent for name in set(map(posixpath.dirname, gone)) for parent in (Path(name), *Path(name).parents)}
    for path in sorted(folder.location / parent for parent in parents):
        if path.is_symlink() and not (path.is_dir() and any(path.iterdir())):
            return f"the link {path} leads to nothing"
    return None
