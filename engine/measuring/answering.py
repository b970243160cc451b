"""Times real answers. What speculation gains depends on the text, so fixed tokens cannot show it."""

import time
from dataclasses import dataclass, field, replace

from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.events import Progress, Report
from rigtune.engine.base.phase import Phase
from rigtune.engine.generation.answers import Answer, Question
from rigtune.engine.generation.scheduler import Scheduler
from rigtune.engine.measuring.speeds import Speeds
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.tokenizer import Tokenizer

_WARM_UP_TOKENS = 8


@dataclass
class AnswerRuns:
    speeds: Speeds = field(default_factory=lambda: Speeds([], []))
    answers: list[Answer] = field(default_factory=list)
    drafted_tokens: int = 0
    accepted_tokens: int = 0

    @property
    def draft_acceptance(self) -> float | None:
        return self.accepted_tokens / self.drafted_tokens if self.drafted_tokens else None

    def extend(self, other: "AnswerRuns") -> None:
        self.speeds.prompt_runs += other.speeds.prompt_runs
        self.speeds.decode_runs += other.speeds.decode_runs
        self.answers += other.answers
        self.drafted_tokens += other.drafted_tokens
        self.accepted_tokens += other.accepted_tokens


def time_answers(runner: Runner, scheduler: Scheduler, questions: list[Question]) -> AnswerRuns:
    """One run, which answers them together. Each step counts whole, with its drafting and sampling."""
    generations = [scheduler.start(question) for question in questions]
    seconds = dict.fromkeys(Phase, 0.0)
    while scheduler.running:
        read_before = runner.evaluated_tokens[Phase.PROMPT]
        started = time.perf_counter()
        updates = scheduler.step()
        phase = Phase.PROMPT if runner.evaluated_tokens[Phase.PROMPT] > read_before else Phase.DECODE
        seconds[phase] += time.perf_counter() - started
        for update in updates:
            if isinstance(update.event, RigtuneError):
                raise update.event

    answers = [generation.answer for generation in generations if generation.answer]
    read_tokens = sum(answer.prompt_tokens - answer.reused_tokens for answer in answers)
    decoded_tokens = sum(answer.decoded_tokens for answer in answers)
    decode_runs = [decoded_tokens / seconds[Phase.DECODE]] if decoded_tokens else []  # an answer may end at once
    return AnswerRuns(
        speeds=Speeds([read_tokens / seconds[Phase.PROMPT]], decode_runs),
        answers=answers,
        drafted_tokens=sum(generation.drafted_tokens for generation in generations),
        accepted_tokens=sum(generation.accepted_tokens for generation in generations),
    )


def time_question(runner: Runner, tokenizer: Tokenizer, question: Question, repeats: int, report: Report) -> AnswerRuns:
    """Every sequence answers it. Each run starts afresh, with nothing cached and nothing learnt of its drafts."""
    warm_up = replace(question, prompt=question.prompt[:_WARM_UP_TOKENS], limit=_WARM_UP_TOKENS)
    time_answers(runner, Scheduler(runner, tokenizer), [warm_up])
    runs = AnswerRuns()
    for repeat in range(repeats):
        report(Progress("Measuring", repeat, repeats))
        runs.extend(time_answers(runner, Scheduler(runner, tokenizer), [question] * runner.settings.sequence_count))
    report(Progress("Measuring", repeats, repeats))
    return runs
