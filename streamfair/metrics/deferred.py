"""A tuple that is made when it is first read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

Item = TypeVar("Item")


class Deferred(Sequence[Item]):
    """Among a thousand groups nearly all have a finding, and a scrape of their series reads none of those."""

    def __init__(self, make: Callable[[], Iterable[Item]]) -> None:
        self._make = make

    @cached_property
    def _items(self) -> tuple[Item, ...]:
        return tuple(self._make())

    def __getitem__(self, place: Any) -> Any:
        return self._items[place]

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return self._items == other

    def __repr__(self) -> str:
        return repr(self._items)

    def __reduce__(self) -> tuple[type, tuple[tuple[Item, ...]]]:
        """A copy or a pickle holds the items themselves, and none of the means of making them."""
        return tuple, (self._items,)
