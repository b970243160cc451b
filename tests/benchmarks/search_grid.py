"""Runs a real full grid, gives the search a fifth of its time, and sets their winners against each other."""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from rigtune.engine.base.events import ignore
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.model.file import open_model
from rigtune.engine.tuning.preparation import prepare
from rigtune.engine.tuning.request import TuningRequest
from rigtune.engine.tuning.results import describe_changes
from rigtune.engine.tuning.search.gain import paired_gain
from rigtune.engine.tuning.search.space import engine_of
from rigtune.engine.tuning.stages import TrialStage
from rigtune.engine.tuning.store.profile import Profile

PAIRS = 6
TESTS = ["-p", "128", "-n", "16"]
POOR_START = ["--threads=1", "--batch=16"]  # of the search, since the defaults may be the best already
# Both runs are offered the same further values, so that the grid is large even on two cores.
EMBEDDED = ["--try=batch_threads=1,2", "--try=batch=16,32,48", "--pin=speculate", "--pin=streams", "--pin=prefetch"]
LLAMA = ["--try=batch_threads=1,2", "--try=micro_batch=16,32,48", "--pin=speculate", "--pin=poll"]


def tune(model, flags, most_seconds=math.inf):
    """Until its confirmation, with a history of its own, so that the search learns nothing from the grid."""
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "rigtune", "tune", model, "--json", "--soak", "off", *TESTS, *flags]
        with subprocess.Popen(command, env=os.environ | {"XDG_DATA_HOME": home}, stdout=subprocess.PIPE) as tuner:
            for event in map(json.loads, tuner.stdout):
                if event["event"] != "trial-start":
                    continue
                if event["stage"] == TrialStage.CONFIRM or event["spent_seconds"] > most_seconds:
                    tuner.send_signal(signal.SIGINT)  # it then gives the best so far
    return msgspec.convert(event["profile"], Profile)


def compare(model, grid, searched):
    """The gain of the search's winner over the grid's, in new alternating pairs."""
    outcome = grid.measurements
    sides = [outcome.best.settings, searched.measurements.best.settings]
    request = TuningRequest(workload=outcome.workload, command=grid.llama)
    setattr(request, "llama" if grid.llama else "embedded", sides[0])
    backend = prepare(open_model(Path(model)), request, read_topology(), ignore).backends[engine_of(sides[0])]
    seconds = ([], [])
    with closing(backend):
        for pair in range(PAIRS):
            for side in (0, 1) if pair % 2 else (1, 0):
                trial = backend.measure(TrialStage.CONFIRM, sides[side], 2, False, 600, 2 * pair + 1)
                seconds[side].append(outcome.seconds(trial))
    return paired_gain(*seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--llama-dir", help="tune this llama-server, and not the embedded engine")
    arguments = parser.parse_args()
    flags = ["--llama-dir", arguments.llama_dir, *LLAMA] if arguments.llama_dir else EMBEDDED

    grid = tune(arguments.model, [*flags, "--grid"])
    baseline = grid.measurements.baseline.settings
    trials = [trial for trial in grid.measurements.trials if trial.stage == TrialStage.GRID]
    seconds = trials[-1].ended_seconds
    print(
        f"Grid: {len(trials)} trials in {seconds:.0f} s, before its confirmation; {grid.measurements.untried} left out"
    )
    print(f"  its best: {describe_changes(baseline, grid.measurements.best.settings)}", flush=True)

    searched = tune(arguments.model, [*flags, *POOR_START, "--budget", "1h"], seconds / 5)
    outcome = searched.measurements
    print(f"Search: {len(outcome.trials)} trials in {outcome.trials[-1].ended_seconds:.0f} s, before its confirmation")
    print(f"  its best: {describe_changes(baseline, outcome.best.settings)}", flush=True)
    if outcome.best.settings != grid.measurements.best.settings:
        gain, (low, high) = compare(arguments.model, grid, searched)
        print(f"Against the grid's best: {gain:+.1%} (95% interval {low:+.1%} to {high:+.1%}, {PAIRS} pairs)")


if __name__ == "__main__":
    main()
