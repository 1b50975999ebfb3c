"""Point clouds: NPY, rows of text, and PLY without faces."""

import io
import re

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.readers import CLOUD_FORMATS, format_of, ply
from mv3d.geometry.readers.commas import with_decimal_points


def read_cloud(data: bytes, name: str) -> NDArray[np.float64] | None:
    """(N, 3), or None for a file that is to be read as a mesh. Columns after the third are ignored."""
    extension = format_of(name)
    if extension not in (*CLOUD_FORMATS, "ply"):
        return None
    try:
        if extension == "ply":
            return ply.read_faceless(data)
        values = (
            np.load(io.BytesIO(data), allow_pickle=False) if extension == "npy" else _rows(data.decode("utf-8-sig"))
        )
        if values.ndim != 2 or values.shape[1] < 3:
            raise ValueError(f"its array is {values.shape}")
        return values[:, :3].astype(np.float64, casting="same_kind")
    except (ValueError, EOFError, TypeError, AttributeError, LookupError) as error:
        raise MeshError(f"it does not hold a row of x, y and z for each point ({error}). Export it again.") from error


def _rows(text: str) -> NDArray[np.float64]:
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith(("#", "//"))]
    if re.fullmatch(r"\d+|\W*[xX].*", lines[0]):  # PTS starts with a count, and a spreadsheet with headings
        first, *lines = lines
        if first.isdigit() and len(lines) < int(first):
            raise ValueError(f"it promises {int(first):,} points, and ends after {len(lines):,}")
    # Commas separate only where nothing else does: elsewhere they are decimal commas.
    is_csv = "," in lines[0] and not re.search(r"\d[\s;]+[-+\d]", lines[0])
    rows = "\n".join(lines).replace(";", " ")
    rows = rows if is_csv else with_decimal_points(rows.encode()).decode()
    return np.loadtxt(rows.split("\n"), delimiter="," if is_csv else None, usecols=(0, 1, 2), ndmin=2)
