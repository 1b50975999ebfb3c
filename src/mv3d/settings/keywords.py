"""Command functions that take their settings as keywords too, with the settings class as the only list of them."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from functools import partial, wraps
from typing import Any, Protocol, cast, overload


class CommandFunction[**P, S, R](Protocol):
    @overload
    def __call__(self, settings: S) -> R: ...
    @overload
    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R: ...


def with_keywords[**P, S, R](kind: Callable[P, S]) -> Callable[[Callable[[S], R]], CommandFunction[P, S, R]]:
    """`function(kind(a=1))` can then be written `function(a=1)`. Keywords beside a settings object change a copy."""

    def decorate(function: Callable[[S], R]) -> CommandFunction[P, S, R]:
        @wraps(function)
        def command(settings: Any = None, **keywords: Any) -> R:
            if settings is not None and not is_dataclass(settings):
                raise TypeError(f"{function.__name__}() takes keywords, or one {kind.__name__}, and not {settings!r}")
            return function(cast(Any, partial(replace, settings) if settings else kind)(**keywords))

        returned = inspect.signature(function).return_annotation
        command.__signature__ = inspect.signature(kind).replace(return_annotation=returned)  # type: ignore[attr-defined]
        return cast(CommandFunction[P, S, R], command)

    return decorate
