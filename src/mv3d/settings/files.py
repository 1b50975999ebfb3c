"""Settings from a TOML file, which can run no code."""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import Field
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from mv3d.errors import UsageError


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read as TOML in UTF-8: {error}") from error


def typed_settings(
    table: dict[str, Any], fields: Iterable[Field], where: str, remedy: str = "See the command's --help."
) -> dict[str, Any]:
    """By field name. A key may be spelled as its flag is."""
    types, settings = {field.name: field.type for field in fields}, {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) not in types:
            raise UsageError(f"{where}: {key} is no setting here. Choose from: {', '.join(types)}.")
        if isinstance(value, str) and ... in get_args(types[name]):  # one, where there may be several
            value = [value]
        if not _fits(value, types[name]):
            raise UsageError(f"{where}: {key} cannot be {value!r}. {remedy}")
        settings[name] = tuple(value) if isinstance(value, list) else value
    return settings


def _fits(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if get_origin(kind) in (tuple, Sequence):
        if not isinstance(value, list):
            return False
        if get_origin(kind) is tuple and ... not in get_args(kind):
            return len(value) == len(get_args(kind)) and all(map(_fits, value, get_args(kind), strict=True))
        return all(isinstance(item, str) for item in value)
    return any(_fits(value, option) for option in get_args(kind)) or type(value) in (
        kind,
        int if kind is float else None,
    )
