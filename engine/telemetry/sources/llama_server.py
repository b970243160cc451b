"""Token rates of a llama-server on this machine, from its /slots or /metrics."""

import http.client
import json
import os
import re
import time
from contextlib import closing, suppress
from typing import NamedTuple

import psutil

from rigtune.engine.telemetry.readings import TokenRates
from rigtune.engine.telemetry.sources.problem import SourceError

PROGRAM = "llama-server"
_DEFAULT_PORT = 8080
_TIMEOUT_SECONDS = 30  # it answers between batches, and a large one takes long
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class _Sequence(NamedTuple):
    """An entry of /slots: the request that one of the server's parallel sequences works on, and how far it is."""

    task: int
    prompt_tokens: int = 0
    decoded_tokens: int = 0


class LlamaServer:
    def __init__(self, process: psutil.Process) -> None:
        self._process = process
        self._address: tuple[str, int] | None = None
        # Asking for /slots wakes a server that has gone to sleep.
        self._lists_sequences = "--sleep-idle-seconds" not in process.cmdline()
        self._sequences: dict[int, _Sequence] | None = None
        self._metrics: dict[str, float] | None = None
        self._read_at = time.monotonic()

    def read(self) -> TokenRates:
        if self._lists_sequences and (listing := self._get("/slots")) is not None:
            return self._from_sequences(listing)
        self._lists_sequences = False
        if (metrics := self._get("/metrics")) is not None:
            return self._from_metrics(metrics)
        raise SourceError(f"{PROGRAM} publishes no token counts.", "Start it with --metrics.")

    def _from_sequences(self, text: str) -> TokenRates:
        source = f"measured: {PROGRAM} /slots"
        now = {}
        for entry in json.loads(text):
            token = entry.get("next_token") or [{}]
            decoded = (token[0] if isinstance(token, list) else token).get("n_decoded", 0)
            now[entry["id"]] = _Sequence(entry.get("id_task", -1), entry.get("n_prompt_tokens_processed", 0), decoded)
        before = self._sequences
        before_at = self._read_at
        self._sequences = now
        self._read_at = time.monotonic()
        if before is None:
            return TokenRates(None, None, source)
        prompt_tokens = 0
        decoded_tokens = 0
        for number, sequence in now.items():
            earlier = before.get(number)
            if not earlier or earlier.task != sequence.task:
                earlier = _Sequence(sequence.task)
            prompt_tokens += max(0, sequence.prompt_tokens - earlier.prompt_tokens)
            decoded_tokens += max(0, sequence.decoded_tokens - earlier.decoded_tokens)
        seconds = self._read_at - before_at
        counts_prompts = "n_prompt_tokens_processed" in text or all(sequence.task < 0 for sequence in now.values())
        return TokenRates(prompt_tokens / seconds if counts_prompts else None, decoded_tokens / seconds, source)

    def _from_metrics(self, text: str) -> TokenRates:
        now = {name: float(value) for name, value in re.findall(r"^llamacpp:(\w+) (\S+)$", text, re.MULTILINE)}
        before = self._metrics or now
        self._metrics = now

        def rate(tokens: str, seconds: str) -> float | None:
            """The totals move only when a request ends, so during one the rate is unknown."""
            if now[seconds] > before[seconds]:
                return (now[tokens] - before[tokens]) / (now[seconds] - before[seconds])
            return None if now.get("requests_processing") else 0.0

        prompt = rate("prompt_tokens_total", "prompt_seconds_total")
        decode = rate("tokens_predicted_total", "tokens_predicted_seconds_total")
        return TokenRates(prompt, decode, f"measured: {PROGRAM} /metrics, as requests end")

    def _get(self, path: str) -> str | None:
        self._address = self._address or self._find_address()
        key = os.environ.get("LLAMA_API_KEY")
        try:
            with closing(http.client.HTTPConnection(*self._address, timeout=_TIMEOUT_SECONDS)) as connection:
                connection.request("GET", path, headers={"Authorization": f"Bearer {key}"} if key else {})
                response = connection.getresponse()
                text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise SourceError(f"{PROGRAM} does not answer on port {self._address[1]}: {error}.") from error
        if response.status == http.HTTPStatus.UNAUTHORIZED:
            raise SourceError(f"{PROGRAM} wants its API key.", "Set LLAMA_API_KEY for Rigtune.")
        if response.status == http.HTTPStatus.SERVICE_UNAVAILABLE:
            raise SourceError(f"{PROGRAM} is loading its model.")
        return text if response.status == http.HTTPStatus.OK else None

    def _find_address(self) -> tuple[str, int]:
        with suppress(psutil.AccessDenied):
            for socket in self._process.net_connections("tcp"):
                if socket.status == psutil.CONN_LISTEN:
                    return _LOOPBACK.get(socket.laddr.ip, socket.laddr.ip), socket.laddr.port
            raise SourceError(f"{PROGRAM} is not listening on a TCP port.")
        port = re.search(r" --port (\d+)", " ".join(self._process.cmdline()))  # another user's sockets are hidden
        return "127.0.0.1", int(port[1]) if port else _DEFAULT_PORT
