"""For type checkers only: a chunked function takes lists, and each of its jobs one item.

Types cannot say "an item of each list", so the item is checked only if there is one argument.
"""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Generic, Protocol, TypeVar, Unpack, overload

from shunter.sdk.definition import JobType
from shunter.sdk.handles import Batch, Handle
from shunter.sdk.option_types import JobOptions
from shunter.sdk.submitting import Rows, Submitter

Item = TypeVar("Item")
Result = TypeVar("Result")

_Results = Sequence[Result | Exception]
_Returned = _Results[Result] | Coroutine[Any, Any, _Results[Result]]


# mypy: disable-error-code="override, misc"
class ChunkSubmitter(Submitter[..., Any], Generic[Item, Result]):
    def options(self, **options: Unpack[JobOptions]) -> "ChunkSubmitter[Item, Result]":
        raise NotImplementedError

    def submit(self, /, *args: Item, **kwargs: Item) -> Handle[Result]:
        raise NotImplementedError

    def submit_many(self, arguments: Rows) -> Batch[Result]:
        raise NotImplementedError

    async def asubmit(self, /, *args: Item, **kwargs: Item) -> Handle[Result]:
        raise NotImplementedError

    async def asubmit_many(self, arguments: Rows) -> Batch[Result]:
        raise NotImplementedError


class ChunkedType(ChunkSubmitter[Item, Result], JobType[..., Any]): ...


class ChunkDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[[list[Item]], _Returned[Result]], /
    ) -> ChunkedType[Item, Result]: ...
    @overload
    def __call__(self, function: Callable[[list[Item]], Any], /) -> ChunkedType[Item, Any]: ...
    @overload
    def __call__(
        self, function: Callable[..., _Returned[Result]], /
    ) -> ChunkedType[Any, Result]: ...
    @overload
    def __call__(self, function: Callable[..., Any], /) -> ChunkedType[Any, Any]: ...
