"""A trial that answers real text, as one that speculates must."""

import math

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Event, Progress, Report
from rigtune.engine.generation.answers import Question
from rigtune.engine.generation.sampling import Sampling
from rigtune.engine.generation.scheduler import Scheduler
from rigtune.engine.measuring.answering import AnswerRuns, time_answers
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.sample_text import loops
from rigtune.engine.text.tokenizer import load_tokenizer
from rigtune.engine.tuning.embedded.trial_protocol import TrialRequest
from rigtune.engine.tuning.stages import HELD_OUT_STAGES
from rigtune.engine.tuning.workloads.texts import Texts

_WARM_UP_PROMPT = -2
_WARM_UP_TOKENS = 16
_PROMPTS_OF_A_RUN = 1000  # so that no two clients or attempts read the same text
_ATTEMPTS = 4


class RealText:
    def __init__(self, runner: Runner, request: TrialRequest, report: Report) -> None:
        self._runner = runner
        self._request = request
        self._report = report
        self._tokenizer = load_tokenizer(runner.model)
        self._texts = Texts.of(request.workload, runner.model)
        self._opening = self._texts.opening(self._tokenizer.encode, request.workload.depth)
        self._scheduler = Scheduler(runner, self._tokenizer, reuses_prefixes=bool(self._opening))

    def measure(self) -> AnswerRuns:
        request = self._request
        if self._opening:
            self._scheduler.answer(Question(self._opening, Sampling(), limit=1), self._report_progress)
        self._answer(_WARM_UP_PROMPT, _WARM_UP_TOKENS, _WARM_UP_TOKENS)
        runs = AnswerRuns()
        for repeat in range(request.repeats):
            self._report(Progress("Measuring", repeat, request.repeats))
            runs.extend(self._run_without_loops(request.first_prompt + repeat))
        self._report(Progress("Measuring", request.repeats, request.repeats))
        return runs

    def _report_progress(self, event: Event) -> None:
        """No text may leave the trial."""
        if isinstance(event, Progress):
            self._report(event)

    def _run_without_loops(self, number: int) -> AnswerRuns:
        """An answer that loops is easy to draft, which would flatter speculation."""
        work = self._request.workload
        for attempt in range(_ATTEMPTS):
            run = self._answer(number + attempt * _PROMPTS_OF_A_RUN, work.prompt_tokens, work.decode_tokens)
            if 2 * sum(loops(answer.text) for answer in run.answers) <= len(run.answers):
                return run
        raise RigtuneError(f"The output looped {_ATTEMPTS} times, so its speed says nothing of speculation.")

    def _answer(self, number: int, prompt_tokens: int, decode_tokens: int) -> AnswerRuns:
        clients = self._runner.settings.sequence_count
        room = self._runner.context - len(self._opening) - decode_tokens
        count = max(1, min(prompt_tokens, room))
        held_out = self._request.stage in HELD_OUT_STAGES
        endless = dict.fromkeys(self._tokenizer.end_tokens, -math.inf)
        questions = []
        for own in range(number * clients, (number + 1) * clients):
            turn = self._texts.turn(self._tokenizer.encode, own, held_out, count, opens=not self._opening)
            sampling = Sampling(temperature=1.0, top_p=1.0, min_p=0.02, seed=abs(own), biases=endless)
            questions.append(Question(self._opening + turn, sampling, limit=decode_tokens + 1))
        return time_answers(self._runner, self._scheduler, questions)
