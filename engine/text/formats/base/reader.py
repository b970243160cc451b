"""Reads an answer whose reasoning and calls stand between tags."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rigtune.engine.text.formats.base.parts import Part, Words
from rigtune.engine.text.markers import MarkerScanner


@dataclass(frozen=True)
class Tags:
    thought: str = "<think>"
    thought_end: str = "</think>"
    call: str = ""
    other_call: str = ""  # another spelling that the family's models write
    call_end: str = ""  # if empty, calls run to the end of the answer
    wrappers: tuple[str, ...] = ()  # they say nothing more, and are dropped
    calls_come_first: bool = False  # after any words, `call` is only text
    calls_end_thought: bool = False  # the family starts calls without closing its reasoning

    def is_thinking(self, prompt: str) -> bool:
        """Some templates open the reasoning themselves."""
        return prompt.rstrip().endswith(self.thought)

    def has_thought(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.thought_end)


@dataclass(frozen=True)
class CallReading:
    read: Callable[[str], list[Part]]  # raises ValueError for a malformed call
    ends_in_a_value: Callable[[str], bool]


class TagReader:
    def __init__(self, tags: Tags, prompt: str, calls: CallReading | None) -> None:
        """Without `calls`, a call is text."""
        self._tags = tags
        self._calls = calls
        self._scanner = MarkerScanner()
        self._thinking = tags.is_thinking(prompt)
        self._spoken = False  # whether there has been any content
        self._after_tag = self._thinking or tags.has_thought(prompt)
        self._spaces = ""
        self._opener = ""
        self._call: str | None = None  # what has come of the call that is open

    def feed(self, text: str, final: bool) -> Iterator[Part]:
        self._scanner.feed(text)
        while True:
            text, marker = self._scanner.take(self._expected(), final)
            if self._call is None:
                yield from self._words(text)
            else:
                self._call += text
            if marker is None:
                break
            yield from self._meet(marker)
        if final:
            yield from self._finish()

    def _expected(self) -> list[str]:
        tags = self._tags
        markers = [tags.thought_end] if self._thinking else []
        if self._call is not None:
            markers.append(tags.call_end)
        elif not self._thinking or (self._calls and tags.calls_end_thought):
            markers += tags.wrappers
            if self._calls:
                markers += [tags.call, tags.other_call]
            if not self._thinking and not self._spoken:
                markers.append(tags.thought)
        return [marker for marker in markers if marker]

    def _meet(self, marker: str) -> Iterator[Part]:
        tags = self._tags
        if self._calls and self._call is not None:
            if self._calls.ends_in_a_value(self._call):  # an argument quotes the tag
                self._call += marker
                return
            if marker == tags.call_end:
                yield from self._close_call(self._calls, self._call, marker)
                return
            yield from self._words(self._opener + self._call)  # the reasoning only mentioned a call
            self._call = None
        must_come_first = marker == tags.thought or (marker == tags.call and tags.calls_come_first)
        if must_come_first and self._spoken:
            yield from self._words(marker)
        elif marker in (tags.call, tags.other_call):
            self._opener = marker
            self._call = ""
        else:
            if marker in (tags.thought, tags.thought_end):
                self._thinking = marker == tags.thought
            self._pass_a_tag()

    def _close_call(self, calls: CallReading, text: str, closer: str) -> Iterator[Part]:
        self._call = None
        try:
            parts = calls.read(text)
        except ValueError:
            parts = []
        if parts:
            yield from parts
            self._thinking = False
            self._pass_a_tag()
        else:
            yield from self._words(self._opener + text + closer)

    def _finish(self) -> Iterator[Part]:
        if self._calls and self._call is not None:
            if self._tags.call_end:  # it was cut short, and arguments may be missing
                yield from self._words(self._opener + self._call)
            else:
                yield from self._close_call(self._calls, self._call, "")
        if self._spaces and not self._thinking:
            yield Words("content", self._spaces)

    def _pass_a_tag(self) -> None:
        self._after_tag = True
        self._spaces = ""

    def _words(self, text: str) -> Iterator[Words]:
        """White space beside a tag is the markup's, so it waits until more words follow."""
        text = self._spaces + (text.lstrip() if self._after_tag else text)
        words = text.rstrip()
        self._spaces = text[len(words) :]
        if words:
            self._after_tag = False
            self._spoken = self._spoken or not self._thinking
            yield Words("reasoning_content" if self._thinking else "content", words)
