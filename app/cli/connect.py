import click

from rigtune.app.cli.options import Number, json_option, server_options
from rigtune.app.cli.output import Output
from rigtune.engine.base.errors import InputError, suggestion

_PATIENCE_SECONDS = 30


@click.command("connect")
@click.argument("client")
@server_options
@click.option("--model", metavar="NAME", help="The served model's name. With it, the server need not be running.")
@click.option("--context", type=Number(1), metavar="N", help="The server's context, for clients that compact.")
@json_option
@click.pass_obj
def command(output: Output, client: str, url: str, api_key: str | None, model: str | None, context: int | None) -> None:
    """Print the settings that point a client at a server.

    CLIENT is openai, anthropic, openai-agents, aider, opencode, codex or curl.
    """
    from rigtune.app.cli.results.serving import ConnectResult
    from rigtune.engine.serving.clients.connection import Connection, base_url, served_model
    from rigtune.engine.serving.clients.settings import CLIENTS, Endpoint

    if client not in CLIENTS:
        raise InputError(f"There is no client {client!r}. {suggestion(client, CLIENTS)}")
    url = base_url(url)
    if model is None:
        model, served_context = served_model(Connection(url, api_key, _PATIENCE_SECONDS))
        context = context or served_context
    text = CLIENTS[client].write(Endpoint(url, model, context, needs_key=bool(api_key)))
    output.result(ConnectResult(text, CLIENTS[client].where), lambda: print(text, end=""))
