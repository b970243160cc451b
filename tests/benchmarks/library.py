"""The time that `rigtune models` takes over 200 models, from the start of its process."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from rigtune.engine.machine.topology import read_topology
from support.commands import result_of
from support.predicting import made_up_rates, remember, write_header

MODELS = 200
KINDS = ("Q4_0", "Q4_K", "Q5_K", "Q6_K", "Q8_0")


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HOME=folder, XDG_CACHE_HOME=folder, XDG_DATA_HOME=folder)
        remember(made_up_rates(read_topology()))  # so that every model is predicted too
        for number in range(MODELS):
            kind = KINDS[number % len(KINDS)]
            path = Path(folder, "models", f"Model{number // len(KINDS)}-{kind}.gguf")
            write_header(path, layers=24 + number // len(KINDS), experts=64, kind=kind, whole=True)
        seconds = []
        for _ in range(6):
            started = time.perf_counter()
            models = result_of("models", "--dir", Path(folder, "models"))["models"]
            seconds.append(time.perf_counter() - started)
            assert sum(bool(model["prediction"]["decode_tps"]) for model in models) == MODELS
    first, *later = seconds
    print(f"First scan: {first:.1f} s. Later: {statistics.median(later):.2f} s ({min(later):.2f} to {max(later):.2f}).")


if __name__ == "__main__":
    main()
