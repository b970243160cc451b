"""Lists a llama-server's requests: those that run from /slots, and those that have ended from its log."""

import re
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from rigtune.engine.base.events import Requests, RequestStatus

_MOST_RECENT = 20
_TASK = re.compile(r"\| task (\d+) \||\bid_task=(\d+)")
_TIMING = re.compile(
    r"(?P<prompt>prompt)? eval time = *(?P<ms>\d+\.\d+) ms / *(?P<tokens>\d+) (?:.*, *(?P<speed>\d+\.\d+) tokens per)?"
)
_RELEASE = re.compile(r"stop processing: n_(?:tokens|past) = (\d+)|slot released .*\bn_past=(\d+)")


@dataclass
class _Task:
    status: RequestStatus
    seen_at: float = field(default_factory=time.monotonic)
    first_written: tuple[float, int] | None = None  # when it was first seen writing, and its tokens by then
    logged_seconds: float = 0.0
    held_tokens: int | None = None  # by its slot, once that is released


class RequestFollower:
    def __init__(self) -> None:
        self.answered = 0
        self._tasks: dict[int, _Task] = {}  # by the server's number
        self._count = 0
        self._recent: deque[RequestStatus] = deque(maxlen=_MOST_RECENT)
        self._waiting_since: list[float] = []
        self._logged_task: int | None = None  # a task's timings may follow on lines that do not name it

    def read_log(self, lines: list[str]) -> None:
        """ik_llama.cpp logs a release before its timings, so one that has none is given until the next call."""
        overdue = {task_id for task_id, task in self._tasks.items() if task.held_tokens is not None}
        for line in lines:
            if named := _TASK.search(line):
                self._logged_task = int(named[1] or named[2])
            if self._logged_task is None:
                continue
            if timing := _TIMING.search(line):
                self._time(self._task(self._logged_task), timing)
            elif release := _RELEASE.search(line):
                self._task(self._logged_task).held_tokens = int(release[1] or release[2])
        for task_id, task in list(self._tasks.items()):
            if task.held_tokens is not None and (task.status.state == "answered" or task_id in overdue):
                self._end(self._tasks.pop(task_id), task.held_tokens)

    def listing(self, slots: list[dict[str, Any]], waiting_count: int) -> Requests:
        """Of those that wait, it tells only how many there are. Read the log before asking for the slots."""
        now = time.monotonic()
        busy = [slot for slot in slots if slot.get("is_processing") or slot.get("state")]
        running = [self._running(self._task(slot["id_task"]), slot, now) for slot in busy]
        if len(self._tasks) > len(slots) + _MOST_RECENT:  # the log is switched off, and tells of no end
            self._tasks = {slot["id_task"]: self._tasks[slot["id_task"]] for slot in busy}
        self._waiting_since += [now] * (waiting_count - len(self._waiting_since))
        del self._waiting_since[: len(self._waiting_since) - waiting_count]
        waiting = [
            RequestStatus(number=self._count + place, protocol=None, state="waiting", seconds=now - since)
            for place, since in enumerate(self._waiting_since, 1)
        ]
        return Requests(running, waiting, list(self._recent), self.answered)

    def _task(self, task_id: int) -> _Task:
        if task_id not in self._tasks:
            self._count += 1
            self._tasks[task_id] = _Task(RequestStatus(number=self._count, protocol=None, state="reading", seconds=0))
        return self._tasks[task_id]

    def _running(self, task: _Task, slot: dict[str, Any], now: float) -> RequestStatus:
        token = slot.get("next_token") or [{}]
        written = (token[0] if isinstance(token, list) else token).get("n_decoded", 0)
        status = replace(task.status, seconds=max(0.0, now - task.seen_at), generated_tokens=written)
        if "n_prompt_tokens_cache" in slot:
            reused = slot["n_prompt_tokens_cache"]
            status = replace(status, reused_tokens=reused, read_tokens=reused + slot["n_prompt_tokens_processed"])
        if task.first_written and written > task.first_written[1]:
            since, before = task.first_written
            status = replace(status, decode_tps=(written - before) / (now - since))
        else:
            task.first_written = (now, written) if written else None
        task.status = replace(status, state="writing", prompt_tokens=status.read_tokens) if written else status
        return task.status

    def _time(self, task: _Task, timing: re.Match[str]) -> None:
        tokens = int(timing["tokens"])
        speed = float(timing["speed"]) if timing["speed"] else None
        task.logged_seconds += float(timing["ms"]) / 1000
        if timing["prompt"]:
            task.status = replace(task.status, read_tokens=tokens, prompt_tps=speed)
        else:
            decode_tps = speed if tokens > 1 else None  # the first token comes with the prompt
            task.status = replace(task.status, state="answered", generated_tokens=tokens, decode_tps=decode_tps)

    def _end(self, task: _Task, held_tokens: int) -> None:
        status = task.status
        if status.state != "answered":
            self._recent.appendleft(replace(status, state="abandoned"))
            return
        self.answered += 1
        read = status.read_tokens or 0
        prompt = max(read, held_tokens - status.generated_tokens + 1)  # the last token is never evaluated
        status = replace(status, prompt_tokens=prompt, read_tokens=prompt, reused_tokens=prompt - read)
        self._recent.appendleft(replace(status, seconds=task.logged_seconds))
