"""Which names mean a split: `Test Data` and `val_v2` do, `test_tube` and `valve` do not."""

import re
from functools import lru_cache

HELD_OUT = ("test", "val")

_SPLITS = {"train": "train(?:ing|val)?", "val": "val(?:id(?:ation|ate)?)?", "test": "test(?:ing|s)?"}
_LOOSE_TEST = "hold ?outs?|held ?out|eval(?:uation)?|unseen"
_FILLER = (
    "(?:set|data|dataset|split|subset|file|folder|part|model|mesh|meshe|shape|object|sample|example|case|image|"
    "picture|render|view|cad|stl|obj|ply|off|step|final|new|old|extra|copy|only|for|my|normal|perturbed)s?"
)
_WORD = re.compile(r"[^\W\d_]+")


def _pattern(word: str) -> re.Pattern[str]:
    return re.compile(f"(?:{_FILLER} ?)*(?:{word})(?: ?{_FILLER})*")


_PATTERNS = {split: _pattern(word) for split, word in _SPLITS.items()}
_LOOSE_PATTERN = _pattern(_LOOSE_TEST)
_ANY = "|".join([*_SPLITS.values(), _LOOSE_TEST])
_BREAK = r"(?:[\W_]+|(?-i:(?<=[a-z])(?=[A-Z])))"
_SUFFIXED = re.compile(rf"(?P<rest>.+?){_BREAK}(?P<split>(?:{_ANY})(?:[\W_]?(?:set|data))?)\)?", re.I)
_PREFIXED = re.compile(rf"(?P<split>{_ANY}){_BREAK}(?P<rest>.+)", re.I)


@lru_cache(4096)
def split_of(name: str, strictly: bool = False) -> str | None:
    """`strictly` leaves out words such as `holdout`, which some use for test and others for val."""
    if len(name) > 80:
        return None
    words = " ".join(_WORD.findall(re.sub(r"(?<![a-z])(?:v\d+|3d)", " ", name.lower())))
    split = next((split for split, pattern in _PATTERNS.items() if pattern.fullmatch(words)), None)
    return split or ("test" if not strictly and _LOOSE_PATTERN.fullmatch(words) else None)


def part_name(name: str) -> tuple[str, str] | None:
    """`bolt_test` and `test_bolt` as ("bolt", "test"). Only the folders beside it can tell whether it means that."""
    match = None if split_of(name) else _SUFFIXED.fullmatch(name) or _PREFIXED.fullmatch(name)
    return (match["rest"], match["split"]) if match and not split_of(match["rest"]) else None
