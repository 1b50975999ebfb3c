"""What a shape is, whatever its file is called: a checksum and a fingerprint."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mv3d.geometry.fingerprint import LENGTH, Fingerprint


class Identity(NamedTuple):
    sha256: str
    fingerprint: str | None
    """As text. Images, a file that is no sound mesh, and a sample that 0.6 made have none."""


def fingerprint_text(fingerprint: Fingerprint) -> str:
    return b64encode(fingerprint.astype("<f4").tobytes()).decode()


def fingerprint_rows(identities: Iterable[Identity]) -> NDArray[np.float32]:
    """Of identities that have one."""
    return np.frombuffer(b"".join(b64decode(str(identity.fingerprint)) for identity in identities), "<f4").reshape(
        -1, LENGTH
    )
