"""The program that trials run in. It keeps the model loaded for as long as requests leave the weights in place."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from rigtune.engine.base.errors import RigtuneError, UnsupportedModelError
from rigtune.engine.base.events import Event
from rigtune.engine.kernels.library import CompileProgress
from rigtune.engine.machine import sysfs
from rigtune.engine.machine.lifetime import die_with_parent, volunteer_as_victim
from rigtune.engine.measuring.bench import Bench
from rigtune.engine.measuring.evidence import gather_evidence
from rigtune.engine.measuring.live_rates import reporting_rates
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.tuning.embedded.predictions import predictions_of
from rigtune.engine.tuning.embedded.real_text import RealText
from rigtune.engine.tuning.embedded.trial_protocol import Compiling, Loaded, Predicted, TrialRequest
from rigtune.engine.tuning.results import Trial, TrialEnded


def _send(event: Event) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(event) + b"\n")
    sys.stdout.buffer.flush()


def _report(event: Event) -> None:
    if isinstance(event, CompileProgress):
        _send(Compiling(active=event.done < event.total))
    _send(event)


def _measure(runner: Runner, request: TrialRequest) -> Trial:
    draft_acceptance = None
    with reporting_rates(runner, _report):
        if request.settings.speculation == "off":
            bench = Bench(runner, request.workload, _report, copies_depth=True)
            speeds = bench.measure(request.repeats, breakdown=True)
        else:
            runs = RealText(runner, request, _report).measure()
            speeds = runs.speeds
            draft_acceptance = runs.draft_acceptance
    return Trial(
        stage=request.stage,
        settings=request.settings,
        memory_bytes=sysfs.byte_counts(Path("/proc/self/status")).get("VmRSS"),
        observed_placement=gather_evidence(runner).pages.summary,
        breakdown=speeds.breakdown,
        draft_acceptance=draft_acceptance,
    ).with_runs(speeds.prompt_runs, speeds.decode_runs)


def main() -> None:
    die_with_parent()
    volunteer_as_victim()
    runner = None
    for line in sys.stdin.buffer:
        request = msgspec.json.decode(line, type=TrialRequest)
        try:
            if runner is None:
                runner = Runner(open_model(Path(os.fsdecode(request.model))), request.settings, _report)
                _send(Loaded())
            else:
                runner.rearrange(request.settings)
            if request.predicts:
                with suppress(UnsupportedModelError):  # with no tokenizer, there is no text to compare
                    _send(Predicted(predictions_of(runner)))
            _send(TrialEnded(_measure(runner, request)))
        except RigtuneError as error:
            _send(TrialEnded(Trial(stage=request.stage, settings=request.settings, error=str(error))))
            return


if __name__ == "__main__":
    main()
