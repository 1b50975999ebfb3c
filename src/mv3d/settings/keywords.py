"""Command functions that take their settings as keywords too, with the settings class as the only list of them."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from functools import partial, wraps
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

P = ParamSpec("P")
S = TypeVar("S")
S_contra = TypeVar("S_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)


class CommandFunction(Protocol[P, S_contra, R_co]):
    @overload
    def __call__(self, settings: S_contra) -> R_co: ...
    @overload
    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R_co: ...


def with_keywords(kind: Callable[P, S]) -> Callable[[Callable[[S], R_co]], CommandFunction[P, S, R_co]]:
    """`function(kind(a=1))` can then be written `function(a=1)`. Keywords beside a settings object change a copy."""

    def decorate(function: Callable[[S], R_co]) -> CommandFunction[P, S, R_co]:
        @wraps(function)
        def command(settings: Any = None, **keywords: Any) -> R_co:
            if settings is not None and not is_dataclass(settings):
                raise TypeError(f"{function.__name__}() takes keywords, or one {kind.__name__}, and not {settings!r}")
            return function(cast(Any, partial(replace, settings) if settings else kind)(**keywords))

        returned = inspect.signature(function).return_annotation
        command.__signature__ = inspect.signature(kind).replace(return_annotation=returned)  # type: ignore[attr-defined]
        return cast(CommandFunction[P, S, R_co], command)

    return decorate
