"""A value that says when it changes."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Observable(Generic[T]):
    def __init__(self, value: T) -> None:
        self._value = value
        self._subscribers: list[Callable[[T], object]] = []

    @property
    def value(self) -> T:
        return self._value

    def set(self, value: T) -> None:
        if value == self._value:
            return
        self._value = value
        for subscriber in list(self._subscribers):
            subscriber(value)

    def subscribe(self, subscriber: Callable[[T], object]) -> None:
        """It is called at once too, since a page may be built long after the value was set."""
        self._subscribers.append(subscriber)
        subscriber(self._value)
