"""A gzipped file's content, within a limit."""

import gzip
import io
import zlib

from mv3d.errors import MeshError

MAGIC = b"\x1f\x8b\x08"
_BEST_RATIO = 1032
"""Deflate shrinks nothing further."""


def gunzip(data: bytes, limit: int) -> bytes:
    stated = int.from_bytes(data[-4:], "little")  # the size of the last stream, modulo 4 GiB
    if stated > _BEST_RATIO * len(data):
        stated = 0
    if stated > limit:
        raise MeshError(
            f"it unpacks to more than the limit of {limit:,} bytes, or is cut short. Simplify it, or copy it again."
        )
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            if len(content := file.read(stated + 1)) <= stated:
                return content
            if file.seek(limit + 1) > limit:  # counts, and keeps nothing
                raise MeshError(f"it unpacks to more than the limit of {limit:,} bytes. Simplify it.")
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise MeshError(f"it is cut short or not valid gzip ({error}). Copy it again.") from error
