"""Lets `async with AsyncSandbox.create()` work with no `await` in it."""

import functools
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T", bound=AbstractAsyncContextManager[Any, None])


class Enterable(Coroutine[Any, Any, T]):
    """A coroutine that can also be entered, as its result would be."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, Any, T]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> T:
        self._result = await self._coroutine
        await self._result.__aenter__()
        return self._result

    async def __aexit__(self, *error: object) -> None:
        # Our context managers only clean up, whatever the error is.
        await self._result.__aexit__(None, None, None)


def enterable(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Enterable[T]]:
    @functools.wraps(function)
    def wrapper(*arguments: P.args, **options: P.kwargs) -> Enterable[T]:
        return Enterable(function(*arguments, **options))

    return wrapper
