"""What a trial asks of a server."""

import os
from types import SimpleNamespace

import pytest

from rigtune.engine.base.events import ignore
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.text.sample_text import prompt_text
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.running import backend
from rigtune.engine.tuning.llama.running.observation import LoggedSizes
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.stages import TrialStage
from support.llama_rigs import large_model
from support.machines import made_up_machine

BOS = 1000
CONTEXT = "llama_context: n_ctx                 = 8192\n"


@pytest.fixture
def prompts_of(monkeypatch):
    """Run a trial on a server that has logged this, and return the prompts that it was sent."""

    def prompts_of(stage, log="", options=(), depth=0, first_prompt=None):
        prompts = []

        def post(path, body, deadline):
            if path == "/tokenize":
                opening = [BOS] if body.get("add_special") else []
                return {"tokens": opening + list(body["content"].encode())}
            if path.startswith("/slots"):
                return {}
            prompts.append(body["prompt"])
            timings = {"prompt_n": 8, "prompt_ms": 1, "predicted_n": 8, "predicted_ms": 1}
            return {"content": prompt_text(0, False, 40), "timings": timings}

        server = SimpleNamespace(post=post, log=lambda: log, wait_until_ready=ignore, pid=os.getpid())
        monkeypatch.setattr(backend, "Server", lambda *arguments: server)
        command = LlamaCommand(program="llama-server", options=list(options))
        build = SimpleNamespace(devices=[], listed_devices=[])
        model = large_model(1)
        trials = backend.LlamaBackend(command, build, model, made_up_machine(sockets=1), Workload(64, 8, depth), ignore)
        assert trials.measure(stage, LlamaSettings(), 2, True, 60, first_prompt).error is None
        return prompts

    return prompts_of


@pytest.mark.parametrize(("stage", "depth"), [("baseline", 0), ("confirm", 64), (TrialStage.FULL_CONTEXT, 0)])
def test_every_prompt_opens_with_bos_and_has_no_other(prompts_of, stage, depth):
    assert {(prompt[0], prompt.count(BOS)) for prompt in prompts_of(stage, CONTEXT, depth=depth)} == {(BOS, 1)}


@pytest.mark.parametrize(
    ("log", "options", "slot_context"),
    [
        ("", [], 8192),
        ("", [["--parallel", "2"]], 4096),
        ("", [["--parallel", "2"], ["--kv-unified"]], 8192),
        ("", [["--parallel", "4"], ["--kv-unified"], ["--no-kv-unified"]], 2048),
        ("llama_context: n_ctx_seq             = 2048", [], 2048),
        ("llama_context: n_ctx_per_seq = 2048", [], 2048),
        ("llama_context: n_ctx_seq = 8192\nsrv load_model: initializing, n_slots = 4, n_ctx_slot = 1024,", [], 1024),
        ("llama_context: n_ctx_seq = 8192\nslot load_model: id  0 | task -1 | new slot, n_ctx = 1024", [], 1024),
        ('INFO [init] new slot | tid="1" timestamp=1 id_slot=0 n_ctx_slot=4096', [], 4096),
    ],
)
def test_the_full_context_test_nearly_fills_one_slot(prompts_of, log, options, slot_context):
    assert 0.9 * slot_context < len(prompts_of(TrialStage.FULL_CONTEXT, CONTEXT + log, options)[-1]) < slot_context - 4


def test_the_sizes_are_those_that_fitting_settled_on():
    log = "llama_context: n_ctx = 131072\n" + CONTEXT
    log += "llama_context: n_outputs_max         = 4\nllama_context: n_outputs_max_per_seq = 1"
    assert LoggedSizes.of(log) == LoggedSizes(context=8192, logit_rows=4)


def test_a_trial_reads_the_prompts_that_it_names(prompts_of):
    def timed(stage, first_prompt):
        return prompts_of(stage, first_prompt=first_prompt)[-4:]  # two repeats of two tests

    assert timed(TrialStage.HOT, 7)[2:] == timed(TrialStage.SOAK, 8)[:2] != timed(TrialStage.HOT, 7)[:2]
