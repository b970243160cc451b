"""`rigtune predict` against `rigtune bench`, with no memory of this machine's rates or of any trial."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from support.commands import result_of

MODELS = ("granite-Q4_K_M", "granite-Q4_0", "granite-Q8_0", "smollm2-Q8_0")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=MODELS)
    parser.add_argument("--runs", type=int, default=3, help="each measures the machine afresh")
    parser.add_argument("--depth", type=int, default=0)
    options = parser.parse_args()
    pairs = {name: [] for name in options.only}
    for _ in range(options.runs):
        with tempfile.TemporaryDirectory() as data:
            os.environ["XDG_DATA_HOME"] = data
            for name, runs in pairs.items():
                arguments = (options.models / f"{name}.gguf", "-d", options.depth)
                runs.append((result_of("predict", *arguments), result_of("bench", *arguments)))
                _show(name, runs[-1:])
    print("Medians of predicted / measured tokens/s, and of the error:")
    for name, runs in pairs.items():
        _show(name, runs)


def _show(name, runs):
    print(f"{name:16}", *(_comparison(runs, phase) for phase in ("decode", "prompt")), sep="   ", flush=True)


def _comparison(runs, phase):
    predicted = [prediction[f"{phase}_tps"] for prediction, _ in runs]
    measured = [bench[f"{phase}_tps"] for _, bench in runs]
    errors = [ours / theirs - 1 for ours, theirs in zip(predicted, measured, strict=True)]
    return (
        f"{phase} {statistics.median(predicted):.0f} / {statistics.median(measured):.0f}, "
        f"{statistics.median(errors):+.0%} ({min(errors):+.0%} to {max(errors):+.0%})"
    )


if __name__ == "__main__":
    main()
