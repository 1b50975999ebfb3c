"""The `mv3d` command and its three short forms."""

import argparse
import json
import logging
import os
import re
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, make_dataclass
from typing import Any, NamedTuple

import mv3d
from mv3d.cli import summaries
from mv3d.errors import Mv3dError, UsageError
from mv3d.settings import Settings

FAILED, WRONG_USAGE, SOME_REFUSED, INTERRUPTED = 1, 2, 3, 130

log = logging.getLogger("mv3d")


class Command(NamedTuple):
    settings: type[Settings]
    function: str
    summary: Callable[[Any], str]
    positional: str | None = None
    """The setting that is given without its flag."""


COMMANDS = {
    "demo": Command(mv3d.DemoSettings, "demo", summaries.demo),
    "scan": Command(mv3d.ScanSettings, "scan", summaries.scan),
    "render": Command(mv3d.RenderSettings, "render_views", summaries.column),
    "sample-points": Command(mv3d.SampleSettings, "sample_points", summaries.column),
    "train": Command(mv3d.TrainSettings, "train", summaries.train),
    "eval": Command(mv3d.EvalSettings, "evaluate", summaries.scores, positional="run"),
    "import-images": Command(mv3d.ImportSettings, "import_images", summaries.column, positional="image_dir"),
    "inspect": Command(mv3d.InspectSettings, "inspect", summaries.inspect, positional="dataset"),
    "merge": Command(mv3d.MergeSettings, "merge", summaries.merge, positional="dataset"),
    "doctor": Command(mv3d.DoctorSettings, "doctor", summaries.doctor),
}


@dataclass(frozen=True, kw_only=True)
class _Output:
    json: bool = False
    """Print the result as one JSON object."""


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(
        prog="mv3d", description="From a folder of 3D meshes to a trained shape classifier."
    )
    names = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        names.add_parser(name, help=command.settings.__doc__)
    return _run(parser.parse_args(arguments[:1] or ["--help"]).command, arguments[1:])


def render() -> int:
    return _run("render", sys.argv[1:])


def sample_points() -> int:
    return _run("sample-points", sys.argv[1:])


def train() -> int:
    return _run("train", sys.argv[1:])


def _parse(name: str, arguments: list[str]) -> tuple[Any, bool]:
    import tyro

    command = COMMANDS[name]
    # Declared again only to mark it; its help is still found in the settings class.
    marked = [(command.positional, tyro.conf.Positional[str])] if command.positional else []
    flags = make_dataclass("Flags", marked, bases=(_Output, command.settings), frozen=True, kw_only=True)
    options = (tyro.conf.FlagCreatePairsOff,) * (name != "train")
    given = vars(
        tyro.cli(flags, args=arguments, prog=f"mv3d {name}", description=command.settings.__doc__, config=options)
    )
    return command.settings(**{key: value for key, value in given.items() if key != "json"}), given["json"]


def _run(name: str, arguments: list[str]) -> int:
    # torch reads this at its first allocation. Without huge pages, faults take a third of DGCNN's time on a CPU.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    handler = _Stderr()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        settings, as_json = _parse(name, arguments)
        result = getattr(mv3d, COMMANDS[name].function)(settings)
        failures = getattr(result, "failures", [])
        for failure in failures:
            log.warning("%s: %s", failure.source, failure.cause)
        print(json.dumps(asdict(result)) if as_json else _printable(COMMANDS[name].summary(result)))
        if not getattr(result, "sound", True):
            return FAILED
        return SOME_REFUSED if len(failures) > getattr(settings, "max_failed", 0) else 0
    except OSError as error:
        log.error("mv3d %s: %s. Put that right, and run the same command again.", name, error)
        return FAILED
    except Mv3dError as error:
        log.error("mv3d %s: %s", name, error)
        return WRONG_USAGE if isinstance(error, UsageError) else FAILED
    except KeyboardInterrupt:
        log.error("mv3d %s: interrupted.", name)
        return INTERRUPTED
    finally:
        log.removeHandler(handler)


class _Stderr(logging.Handler):
    """Looks stderr up for each line: a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(_printable(record.getMessage()), file=sys.stderr, flush=True)


def _printable(text: str) -> str:
    """File names may hold terminal control codes, and characters that the output cannot take."""
    encoding = sys.stdout.encoding or "utf-8"
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)
    return text.encode(encoding, "backslashreplace").decode(encoding)
