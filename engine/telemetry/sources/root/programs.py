"""The system programs that give readings to root."""

import subprocess

from rigtune.engine.telemetry.sources.problem import SourceError

_TIMEOUT_SECONDS = 60
_PRIVATE_FIELDS = ("Serial Number", "Asset Tag")


def output_of(program: str, *arguments: str) -> str:
    try:
        done = subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except FileNotFoundError as error:
        raise SourceError(f"{program} is not installed.", f"Install the package {program}.") from error
    except subprocess.TimeoutExpired as error:
        raise SourceError(f"{program} hung for {_TIMEOUT_SECONDS} s.", f"Check sudo {program} by hand.") from error
    if done.returncode and not done.stdout.strip():  # ipmitool fails for one bad sensor, and still lists the rest
        last_words = done.stderr.strip().rpartition("\n")[2]
        raise SourceError(f"{program} failed: {last_words or done.returncode}.", f"Check sudo {program} by hand.")
    return done.stdout


def memory_table() -> str:
    """The firmware's list of memory slots, less what identifies a module."""
    lines = output_of("dmidecode", "-t", "17").splitlines()
    return "\n".join(line for line in lines if not line.strip().startswith(_PRIVATE_FIELDS))
