"""A command's flags, made from its settings class."""

import argparse
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields, make_dataclass
from typing import Annotated, Any

from mv3d.errors import UsageError
from mv3d.settings import Location, Settings
from mv3d.settings.files import read_toml, typed_settings

_AS_TEXT: dict[Any, Any] = {
    Location: str,
    Location | None: str | None,
    tuple[Location, ...]: tuple[str, ...],
    Sequence[Any]: tuple[str, ...],
}
"""A URL must not become a path."""


@dataclass(frozen=True, kw_only=True)
class _Common:
    settings: str | None = None
    """A TOML file that gives any of these settings by name. Flags override it."""
    json: bool = False
    """Print the result as one JSON object."""


@dataclass(frozen=True, kw_only=True)
class _WithTable(_Common):
    csv: bool = False
    """Print the result as CSV."""


def common_flags(has_table: bool) -> type[_Common]:
    """What a command takes beside its settings."""
    return _WithTable if has_table else _Common


def parse(
    name: str, kind: type[Settings], positional: tuple[str, ...], has_table: bool, arguments: list[str]
) -> tuple[Any, str]:
    """The settings, and the form in which the result is wanted: text, json or csv."""
    import tyro

    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--settings", nargs="?")
    file = early.parse_known_args(arguments)[0].settings
    saved = typed_settings(read_toml(file), fields(kind), file) if file else {}

    # Declared again to mark them and to give them the file's values. Their help is still found in the settings class.
    declared, common = [], common_flags(has_table)
    for setting in (*fields(kind), *fields(common)):
        default, marks = saved.get(setting.name, setting.default), []
        marks += [tyro.conf.Positional, tyro.conf.arg(metavar=setting.name.upper())] * (setting.name in positional)
        marks += [tyro.conf.FlagCreatePairsOff] * (default is False) + [tyro.conf.DisallowNone]
        marked = Annotated[_AS_TEXT.get(setting.type, setting.type), *marks]  # type: ignore[valid-type]
        declared.append((setting.name, marked, field() if default is MISSING else field(default=default)))
    flags = make_dataclass("Flags", declared, bases=(common, kind), frozen=True, kw_only=True)
    given = vars(tyro.cli(flags, args=arguments, prog=f"mv3d {name}", description=kind.__doc__))
    forms = [form for form in ("json", "csv") if given.get(form)]
    if len(forms) > 1:
        raise UsageError("Give --json or --csv, not both.")
    return kind(**{setting.name: given[setting.name] for setting in fields(kind)}), forms[0] if forms else "text"
