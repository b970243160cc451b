"""What a trial asks of a running llama-server, and the speeds that it reads from the answers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.text.sample_text import loops
from rigtune.engine.tuning.llama.running.saved_depth import SavedDepths
from rigtune.engine.tuning.llama.running.server import GarbledOutputError, Server, TrialError
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.workloads.texts import Texts

LEAD_IN_TOKENS = 32  # the prompt of a decode test
_ATTEMPTS = 4
_WARM_UP_PROMPT = -2
_SEEDS_OF_A_PROMPT = 1000
_SEEDS_OF_A_CLIENT = 15
# The request's own sampling, so that neither a pasted --temp 0 nor a penalty changes what is measured.
_SAMPLING = {"temperature": 1.0, "top_k": 40, "top_p": 1.0, "min_p": 0.02, "ignore_eos": True}


class Timing:
    """Of one server, for as long as it runs."""

    def __init__(self, server: Server, settings: LlamaSettings, texts: Texts, saved: SavedDepths | None) -> None:
        self.deadline = 0.0
        self.drafted_tokens = 0  # in timed answers
        self.accepted_tokens = 0
        self._server = server
        self._settings = settings
        self._texts = texts
        self._saved = saved
        self._prefix: list[int] = []
        self._ready_slots: set[int] = set()  # that hold the prefix
        self._goes_back = True  # to the prefix after a test, as a recurrent state or a sliding window may not

    def warm_up(self, prompt_tokens: int, answer_tokens: int) -> None:
        self._complete(Texts().turn(self._tokenise, _WARM_UP_PROMPT, False, prompt_tokens, True), answer_tokens)

    def fill(self, prompt_tokens: int, answer_tokens: int) -> None:
        self._ready_slots.clear()
        self._complete(Texts().opening(self._tokenise, prompt_tokens), answer_tokens)

    def prompt_tps(self, work: Workload, number: int, held_out: bool) -> float:
        self._reach(work.depth, slot=0)
        timings = self._ask(self._turn(number, held_out, work.prompt_tokens), 1)["timings"]
        return float(1000 * timings["prompt_n"] / timings["prompt_ms"])

    def decode_tps(self, work: Workload, number: int, held_out: bool) -> float:
        """Summed over the clients, each of which has a slot and a text of its own."""
        for attempt in range(_ATTEMPTS):
            seeds = [_SEEDS_OF_A_PROMPT * number + _SEEDS_OF_A_CLIENT * slot + attempt for slot in range(work.clients)]
            answers = self._answer_together(work, number, held_out, seeds)
            timings = [answer["timings"] for answer in answers]
            looped = sum(loops(answer["content"]) for answer in answers)
            if min(each["predicted_n"] for each in timings) > 1 and 2 * looped <= len(answers):
                self.drafted_tokens += sum(each.get("draft_n", 0) for each in timings)
                self.accepted_tokens += sum(each.get("draft_n_accepted", 0) for each in timings)
                # The first token comes with the prompt. Builds differ on whether their own rate counts it.
                tokens = sum(each["predicted_n"] - 1 for each in timings)
                return float(1000 * tokens / max(each["predicted_ms"] for each in timings))
        raise TrialError(f"The output looped or ended at once, {_ATTEMPTS} times. Check that it gives sensible text.")

    def _answer_together(self, work: Workload, number: int, held_out: bool, seeds: list[int]) -> list[Any]:
        lead_ins = []
        for slot, seed in enumerate(seeds):
            self._reach(work.depth, slot)
            if self._texts.own_prompts:  # a request is answered whole, since what can be drafted depends on it
                lead_ins.append(self._turn(number + slot, held_out, work.prompt_tokens))
            else:
                lead_ins.append(self._turn(seed, held_out, LEAD_IN_TOKENS))
        if len(seeds) == 1:
            return [self._ask(lead_ins[0], work.decode_tokens + 1, seed=seeds[0])]
        # All but a token is read beforehand, so that no client's prompt falls in another's decoding.
        for slot, lead_in in enumerate(lead_ins):
            self._ask(lead_in[:-1], 1, slot, reuse=True)
        with ThreadPoolExecutor(len(seeds)) as pool:
            answers = [
                pool.submit(self._ask, lead_ins[slot], work.decode_tokens + 1, slot, seed, reuse=True)
                for slot, seed in enumerate(seeds)
            ]
            return [answer.result() for answer in answers]

    def _reach(self, depth: int, slot: int) -> None:
        if len(self._prefix) != depth:
            self._prefix = self._texts.opening(self._tokenise, depth)
            self._ready_slots.clear()
        if not depth or slot in self._ready_slots:
            return
        saved = self._saved
        if not saved or saved.restore(self._server, self._settings, slot, depth, self.deadline) != len(self._prefix):
            self._complete(self._prefix, 1, slot, reuse=True)
            if saved:
                saved.save(self._server, self._settings, slot, depth, self.deadline)
        self._ready_slots.add(slot)

    def _ask(self, turn: list[int], predict: int, slot: int = 0, seed: int = 0, reuse: bool = False) -> Any:
        answer = self._complete(self._prefix + turn, predict, slot, seed, reuse or bool(self._prefix))
        if self._prefix and answer["timings"]["prompt_n"] > len(turn) + len(self._prefix) / 2:
            self._goes_back = False
        if not self._goes_back:
            self._ready_slots.discard(slot)
        return answer

    def _complete(self, tokens: list[int], predict: int, slot: int = 0, seed: int = 0, reuse: bool = False) -> Any:
        request = {"prompt": tokens, "n_predict": predict, "cache_prompt": reuse, "id_slot": slot, "seed": seed}
        for other_seed in range(seed + _ATTEMPTS, seed + _ATTEMPTS**2, _ATTEMPTS):
            with suppress(GarbledOutputError):
                return self._post("/completion", request | _SAMPLING)
            request["seed"] = other_seed
        return self._post("/completion", request | _SAMPLING)

    def _turn(self, number: int, held_out: bool, count: int) -> list[int]:
        return self._texts.turn(self._tokenise, number, held_out, count, opens=not self._prefix)

    def _tokenise(self, text: str, opens: bool) -> list[int]:
        """The server adds no BOS to token ids, so it is asked for here."""
        return list(self._post("/tokenize", {"content": text, "add_special": opens})["tokens"])

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        try:
            return self._server.post(path, body, self.deadline)
        except TrialError as error:
            if self._texts.own_prompts and error.quotation:
                error.quotation = "its words are left out, since they may quote the workload."
            raise
