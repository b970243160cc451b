import sys
from typing import Any, BinaryIO

import click

from rigtune.app.cli.options import Number, json_option, server_options
from rigtune.app.cli.output import Output
from rigtune.engine.base.errors import InputError


@click.command("chat")
@server_options
@click.option("--prompt", metavar="TEXT", help="The user's message.")
@click.option("--messages", type=click.File("rb"), help="The conversation so far: a JSON list of role and content.")
@click.option("--temperature", type=Number(0, 100, whole=False), metavar="T", help="Default: the server's.")
@click.option("-n", "--max-tokens", type=Number(1), metavar="N", help="The longest answer.")
@click.option("--no-thinking", is_flag=True, help="Ask a model that reasons to answer at once.")
@json_option
@click.pass_obj
def command(
    output: Output,
    url: str,
    api_key: str | None,
    prompt: str | None,
    messages: BinaryIO | None,
    temperature: float | None,
    max_tokens: int | None,
    no_thinking: bool,
) -> None:
    """Ask a running server of either engine for one answer."""
    import msgspec

    from rigtune.app.cli.results.serving import ChatResult
    from rigtune.engine.serving.clients.chat import Message, chat
    from rigtune.engine.serving.clients.connection import Connection, base_url

    try:
        conversation = msgspec.json.decode(messages.read().decode("utf-8-sig"), type=list[Message]) if messages else []
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f'--messages is malformed: {error}. Write [{{"role": "user", "content": "Hi"}}].') from error
    if prompt:
        conversation.append(Message("user", prompt))
    if not conversation:
        raise click.UsageError("Give --prompt, --messages or both.")
    options: dict[str, Any] = {}
    if temperature is not None:
        options["temperature"] = temperature
    if max_tokens:
        options["max_tokens"] = max_tokens
    if no_thinking:
        options["chat_template_kwargs"] = {"enable_thinking": False}
    answer = chat(Connection(base_url(url), api_key), conversation, options, output.report)

    def show() -> None:
        print()
        if answer.decode_tps:
            print(f"{answer.generated_tokens} tokens at {answer.decode_tps:.1f} tokens/s.", file=sys.stderr)

    output.result(ChatResult(**msgspec.structs.asdict(answer)), show)
