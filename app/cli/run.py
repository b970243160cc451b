import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import msgspec

from rigtune.app.cli.options import Number, all_settings, given, json_option, model_argument, no_profile_option
from rigtune.app.cli.output import Output
from rigtune.engine.base.errors import InputError

_SYNTHETIC_TOKENS = 64  # random weights never decide to stop


@click.command("run")
@model_argument
@all_settings
@no_profile_option
@click.option("--prompt", required=True, help="What to ask; - reads standard input.")
@click.option("--system", help="A system message.")
@click.option("--raw", is_flag=True, help="Continue the prompt as it is, without the chat template.")
@click.option("-n", "--max-tokens", type=Number(1), metavar="N", help="Default: until the model stops.")
@click.option("--temperature", type=float, help="0 always takes the likeliest token. Default: the model's, or 0.8.")
@click.option("--top-k", type=int, help="0 keeps every token. Default: the model's, or 40.")
@click.option("--top-p", type=float, help="Default: the model's, or 0.95.")
@click.option("--min-p", type=float, help="Default: the model's, or 0.05.")
@click.option("--seed", type=int, help="Makes the answer repeatable.")
@json_option
@click.pass_obj
def command(
    output: Output,
    model: str | None,
    profile: Path | None,
    no_profile: bool,
    prompt: str,
    system: str | None,
    raw: bool,
    max_tokens: int | None,
    **flags: Any,
) -> None:
    """Answer a prompt, with the tuned profile if there is one."""
    from rigtune.app.cli.choice import choose
    from rigtune.app.cli.prompt_tokens import prompt_tokens
    from rigtune.engine.architectures import build_plan
    from rigtune.engine.generation.defaults import default_sampling
    from rigtune.engine.generation.sampling import Sampling
    from rigtune.engine.runtime.memory.footprint import context_of
    from rigtune.engine.text.tokenizer import load_tokenizer

    sampling_flags = given({name: flags.pop(name) for name in ("temperature", "top_k", "top_p", "min_p", "seed")})
    Sampling(**sampling_flags)  # a mistyped flag should not wait for a download
    choice = choose(model, profile, flags, output.report, use_saved=not no_profile)
    plan = build_plan(choice.model)
    context = context_of(plan, choice.settings)
    sampling = replace(default_sampling(choice.model, plan.logits.columns, output.report), **sampling_flags)
    tokenizer = load_tokenizer(choice.model)
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    tokens = prompt_tokens(choice.model, tokenizer, prompt, system, raw, context, output.report)
    if not tokens:
        raise InputError("The prompt is empty. Give some text to --prompt.")

    from rigtune.app.cli.results.model import RunResult
    from rigtune.engine.generation.answers import Question
    from rigtune.engine.generation.scheduler import Scheduler
    from rigtune.engine.measuring.evidence import gather_evidence
    from rigtune.engine.measuring.live_rates import reporting_rates
    from rigtune.engine.runtime.runner import Runner

    limit = max_tokens or (_SYNTHETIC_TOKENS if choice.model.synthetic else None)
    with Runner(choice.model, choice.settings, output.report) as runner:
        with runner.remembering_experts(), reporting_rates(runner, output.report):
            answer = Scheduler(runner, tokenizer).answer(Question(tokens, sampling, limit), output.report)
        evidence = gather_evidence(runner, choice.comparison)

    def show() -> None:
        print(flush=True)
        if answer.finish_reason == "context":
            output.say(f"warning: The answer filled the context of {context} tokens. Raise --context for more.")
        decoding = f" at {answer.decode_tps:.1f} tokens/s" if answer.decode_tps else ""
        output.say(
            f"Read {answer.prompt_tokens} tokens at {answer.prompt_tps:.1f} tokens/s and wrote "
            f"{answer.generated_tokens}{decoding}. Placement: {evidence.requested} requested."
        )
        for name, observation in evidence.observations():
            output.say(f"  {name} {observation.status}: {observation.summary}")

    result = RunResult(
        **msgspec.structs.asdict(answer),
        prompt_tps=answer.prompt_tps,
        decode_tps=answer.decode_tps,
        settings=runner.settings,
        profile=str(choice.profile_path) if choice.profile_path else None,
        placement=evidence,
        synthetic=choice.model.synthetic,
    )
    output.result(result, show)
