from pathlib import Path
from typing import Any

import click

from rigtune.app.cli.options import Number, all_settings, json_option, model_argument, no_profile_option
from rigtune.app.cli.output import Output


@click.command("serve")
@model_argument
@all_settings
@no_profile_option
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
    from rigtune.engine.serving.access import listen
    from rigtune.engine.text.tokenizer import load_tokenizer

    listener = listen(host, port, api_key, allow_unauthenticated=allow_unauthenticated, behind_proxy=behind_proxy)
    choice = choose(model, profile, flags, output.report, use_saved=not no_profile)
    tokenizer = load_tokenizer(choice.model)

    from rigtune.app.cli.results.model import ServeResult
    from rigtune.engine.measuring.live_rates import reporting_rates
    from rigtune.engine.runtime.runner import Runner
    from rigtune.engine.serving.server import Service

    with Runner(choice.model, choice.settings, output.report) as runner, reporting_rates(runner, output.report):
        service = Service(runner, tokenizer, listener, queue, output.report)
        with runner.remembering_experts():
            service.run()
    answered = service.queue.totals["answered"]
    output.result(ServeResult(answered), lambda: output.say(f"Stopped. Requests answered: {answered}."))
