"""The `rigtune` program. Commands import what they need when they run, so that help and errors come at once."""

import os
import signal
import sys
from pathlib import Path

import click

from rigtune.app.cli import (
    attached,
    bandwidth,
    bench,
    chat,
    check,
    connect,
    desktop,
    doctor,
    download,
    experts,
    export,
    history,
    hub,
    inspect,
    models,
    monitor,
    predict,
    recheck,
    run,
    serve,
    topology,
    tune,
)
from rigtune.app.cli.options import sysroot_option
from rigtune.app.cli.output import JsonOutput, Output, TerminalOutput
from rigtune.engine.base.errors import INTERRUPTED_STATUS, RigtuneError
from rigtune.engine.base.events import Error
from rigtune.engine.machine.blas import idle_own_blas
from rigtune.engine.machine.lifetime import die_with_parent


@click.group(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@sysroot_option
@click.option("--theme", type=click.Choice(["system", "light", "dark"]), help="The window's colours, for this start.")
@click.option("--host", metavar="NAME", help="Work on this machine, as ssh knows it, in the window here.")
@click.option("--host-program", metavar="COMMAND", help="How to start rigtune there, if it is not on the path.")
@click.version_option(package_name="rigtune")
@click.pass_context
def rigtune(
    context: click.Context, sysroot: Path, theme: str | None, host: str | None, host_program: str | None
) -> None:
    """Find the fastest way to run a GGUF model on this machine. With no command, open the window.

    MODEL is a GGUF file (any shard) or hf:OWNER/REPO/FILE. Leave it out for the built-in synthetic model.
    """
    if context.invoked_subcommand is None:
        from rigtune.app.window.launch import open_window

        context.exit(open_window(sysroot, theme, host, host_program))
    if host or host_program:
        raise click.UsageError("--host is for the window. For a command, write ssh NAME rigtune COMMAND.")
    if sysroot != Path("/"):
        raise click.UsageError("--sysroot before a command has no effect. Write rigtune topology --sysroot DIR.")


for module in (
    models,
    hub,
    download,
    inspect,
    topology,
    bandwidth,
    monitor,
    predict,
    doctor,
    check,
    bench,
    experts,
    run,
    serve,
    chat,
    connect,
    tune,
    export,
    recheck,
    history,
    desktop,
):
    rigtune.add_command(module.command)


def main() -> None:
    die_with_parent()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    idle_own_blas()
    if "_RIGTUNE_COMPLETE" in os.environ:
        rigtune.main(prog_name="rigtune")
    is_attached = sys.argv[1:] == [attached.COMMAND]
    output: Output = JsonOutput() if is_attached or "--json" in sys.argv[1:] else TerminalOutput()
    cause = None
    try:
        arguments = attached.attach() if is_attached else sys.argv[1:]
        with rigtune.make_context("rigtune", arguments, obj=output) as context:
            rigtune.invoke(context)
        return
    except click.exceptions.Exit as done:
        sys.exit(done.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "rigtune"
        message = f"{error.format_message()} See {command} --help."
        status = error.exit_code
    except RigtuneError as error:
        message = str(error)
        status = error.exit_status
        cause = error.cause
    except KeyboardInterrupt:
        message = "Interrupted."
        status = INTERRUPTED_STATUS
    except BrokenPipeError:  # the reader has gone, as `head` does
        os._exit(1)
    except MemoryError:
        message = "Out of memory. Free some, or lower --context or --batch."
        status = 1
    except OSError as error:
        message = f"{error}. Check that path, its permissions and the free space."
        status = 1
    output.report(Error(message.encode(errors="replace").decode(), cause))
    sys.exit(status)
