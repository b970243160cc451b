"""A request between its arrival and its end, and the way from the engine's thread to the event loop."""

import asyncio
import time
from contextlib import suppress

import msgspec

from rigtune.engine.base.events import ProtocolName, RequestState, RequestStatus
from rigtune.engine.serving.queueing.choices import Choice
from rigtune.engine.serving.queueing.outputs import Output, joined
from rigtune.engine.serving.refusal import Refusal

# Each send wakes the event loop on a core that a worker is pinned to, and the other workers wait for that one.
_SEND_SECONDS = 0.06


class QueuedRequest:
    def __init__(self, number: int, protocol: ProtocolName, streamed: bool, client: str | None = None) -> None:
        self.choices: list[Choice] = []  # none until its prompt is prepared
        self.started_choices = 0
        self.wanted = True
        self._number = number
        self._protocol = protocol
        self._client = client
        self._streamed = streamed
        self._arrived_at = time.monotonic()
        self._loop = asyncio.get_running_loop()
        self._sent = asyncio.Queue[list[Output] | Refusal]()
        self._held: list[Output] = []
        self._next_send_at = 0.0

    @property
    def is_answered(self) -> bool:
        return all(choice.answer for choice in self.choices)

    def write(self, outputs: list[Output]) -> None:
        """For the engine's thread. Tokens that come faster than anyone reads go out together."""
        self._held += outputs
        if self._streamed and time.monotonic() >= self._next_send_at:
            self.flush()

    def flush(self) -> None:
        if self._held:
            self._send(self._held)
            self._held = []
            self._next_send_at = time.monotonic() + _SEND_SECONDS

    def refuse(self, refusal: Refusal) -> None:
        self._send(refusal)

    async def receive(self, patience_seconds: float) -> list[Output]:
        """For the event loop. Returns nothing if nothing came in that time."""
        try:
            async with asyncio.timeout(patience_seconds):
                sent = await self._sent.get()
        except TimeoutError:
            return []
        if isinstance(sent, Refusal):
            raise sent
        return joined(sent)

    def status(self, state: RequestState) -> RequestStatus:
        """For any thread. The prompt's figures are the first choice's, and the decode speed is a mean."""
        seconds = time.monotonic() - self._arrived_at
        status = RequestStatus(
            number=self._number, protocol=self._protocol, state=state, seconds=seconds, client=self._client
        )
        if self.choices:
            status = msgspec.structs.replace(status, prompt_tokens=len(self.choices[0].question.prompt))
        answers = [answer for choice in self.choices if (answer := choice.answer_so_far())]
        if not answers or state == "waiting":
            return status
        first = answers[0]
        read_tokens = max(first.reused_tokens, self.choices[0].read_tokens)
        new_tokens = read_tokens - first.reused_tokens
        decode_speeds = [answer.decode_tps for answer in answers if answer.decoded_tokens and answer.decode_tps]
        return msgspec.structs.replace(
            status,
            reused_tokens=first.reused_tokens,
            read_tokens=read_tokens,
            generated_tokens=sum(answer.generated_tokens for answer in answers),
            prompt_tps=new_tokens / first.prompt_seconds if new_tokens > 0 else None,
            decode_tps=sum(decode_speeds) / len(decode_speeds) if decode_speeds else None,
        )

    def _send(self, sent: list[Output] | Refusal) -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._sent.put_nowait, sent)
