"""Decimal commas, which exporters write when they follow their user's locale."""

import re

from mv3d.errors import MeshError

_START = rb"[ \t]*+(?:(?i:v[tn]?|vertex)[ \t]++)?"
_ROW = _START + rb"(?:[-+]?+(?:\d++(?:,\d++)?+|,\d++)(?:[eE][-+]?\d++)?+(?![^\s#])[ \t]*+)++(?:#[^\r\n]*+)?(?![^\r\n])"
_ROWS = re.compile(rb"(?<![^\r\n])(?:" + _ROW + rb"[\r\n]*+)++")
_ROW_WITH_POINT = re.compile(rb"(?<![^\r\n])" + _START + rb"[-+\d \t]*+\.\d")
_LINE_END = re.compile(rb"[\r\n]|\Z")
_GROUPED = rb"[-+]?[1-9]\d{0,2},\d{3}"
_UNGROUPED = re.compile(rb"(?<!\S)(?!" + _GROUPED + rb"(?!\S))[-+]?\d*+,")


def with_decimal_points(data: bytes) -> bytes:
    """Only rows of plain numbers change. Names keep their commas, as do `1,2,3` and `1,234.5`, which are refused."""
    if not _has_comma_row(data):
        return data
    rows = re.sub(rb"#[^\r\n]*", b"", b"\n".join(_ROWS.findall(data)))
    if b"," in rows and not _UNGROUPED.search(rows):
        words = [word for row in rows.splitlines() if b"," in row for word in row.split() if not word.isalpha()]
        if _ROW_WITH_POINT.search(data) or not all(b"," in word for word in words):
            word = next(word for word in words if b"," in word).decode()
            raise MeshError(
                f"the comma in {word!r} may mark decimals or thousands. Export it with decimal points and no commas."
            )
    return _ROWS.sub(lambda found: found[0].replace(b",", b"."), data)


def _has_comma_row(data: bytes) -> bool:
    """Jumps from comma to comma, so that one in a comment costs a clean file nothing."""
    end = 0
    while (at := data.find(b",", end)) >= 0:
        start = 1 + max(data.rfind(b"\n", end, at), data.rfind(b"\r", end, at))
        if data.find(b"#", start, at) < 0 and _ROWS.match(data, start):
            return True
        end = _LINE_END.search(data, at).start()  # type: ignore[union-attr]
    return False
