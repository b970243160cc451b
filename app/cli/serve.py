from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click
from msgspec.structs import replace

from rigtune.app.cli.options import Number, all_settings, json_option, model_argument, no_profile_option
from rigtune.app.cli.output import Output
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Event, Report, Serving

if TYPE_CHECKING:
    from rigtune.app.cli.choice import Choice
    from rigtune.engine.serving.access import Listener


@click.command("serve")
@model_argument
@all_settings
@no_profile_option
@click.option("--backend", type=click.Choice(["embedded", "llama.cpp"]), help="Whose tuned profile to look for.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=Number(0, 65535), default=8080, show_default=True, help="0 takes a free one.")
@click.option("--api-key", envvar="RIGTUNE_API_KEY", show_envvar=True, help="The key that clients must send.")
@click.option("--allow-unauthenticated", is_flag=True, help="Listen beyond this machine without a key.")
@click.option("--behind-proxy", is_flag=True, help="Answer for any host name, as a proxy such as llama-swap needs.")
@click.option("--queue", type=Number(0, 1024), default=16, show_default=True, help="Requests that may wait.")
@json_option
@click.pass_obj
def command(
    output: Output,
    model: str | None,
    profile: Path | None,
    no_profile: bool,
    backend: Literal["embedded", "llama.cpp"] | None,
    host: str,
    port: int,
    api_key: str | None,
    allow_unauthenticated: bool,
    behind_proxy: bool,
    queue: int,
    **flags: Any,
) -> None:
    """Answer OpenAI's and Anthropic's clients, with the tuned profile if there is one."""
    from rigtune.app.cli.choice import choose
    from rigtune.app.cli.results.model import ServeResult
    from rigtune.engine.serving.access import listen

    listener = listen(host, port, api_key, allow_unauthenticated=allow_unauthenticated, behind_proxy=behind_proxy)
    choice = choose(
        model,
        profile,
        flags,
        output.report,
        use_saved=not no_profile,
        any_backend=True,
        saved_backend=backend or "embedded",
    )
    if backend and backend != choice.profile.backend:
        if profile:
            raise InputError(f"{profile} is not a profile of {backend}. Leave --backend out.")
        raise InputError("llama.cpp is served with a tuned profile, and this model has none. Tune it with llama.cpp.")

    def report(event: Event) -> None:
        output.report(_described(event, choice, listener) if isinstance(event, Serving) else event)

    if choice.profile.backend == "embedded":
        answered = _serve_embedded(choice, listener, queue, report)
    else:
        from rigtune.engine.tuning.llama.served.session import serve_llama

        answered = serve_llama(choice.profile, choice.model, listener, report)
    output.result(ServeResult(answered), lambda: output.say(f"Stopped. Requests answered: {answered}."))


def _described(serving: Serving, choice: "Choice", listener: "Listener") -> Serving:
    return replace(
        serving,
        backend=choice.profile.backend,
        is_tuned=choice.profile_path is not None,
        needs_key=bool(listener.api_key),
        has_experts=bool(choice.model.metadata.get(f"{choice.model.architecture}.expert_count")),
    )


def _serve_embedded(choice: "Choice", listener: "Listener", queue: int, report: Report) -> int:
    from rigtune.engine.text.tokenizer import load_tokenizer

    tokenizer = load_tokenizer(choice.model)

    from rigtune.engine.expert_cache.use import adding_use
    from rigtune.engine.measuring.live_rates import reporting_rates
    from rigtune.engine.runtime.runner import Runner
    from rigtune.engine.serving.server import Service

    with (
        Runner(choice.model, choice.settings, report) as runner,
        reporting_rates(runner, adding_use(runner.expert_cache, report)),
    ):
        service = Service(runner, tokenizer, listener, queue, report)
        with runner.remembering_experts():
            service.run()
    return int(service.queue.totals["answered"])
