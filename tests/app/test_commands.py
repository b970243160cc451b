import os
import re
import subprocess
import sys

import gguf
import pytest

from rigtune.app.cli.choice import choose
from rigtune.engine.base.events import ignore
from rigtune.engine.export.launch import launch_of
from rigtune.engine.tuning.store.profile import read_profile
from support.commands import events_of, refusal_of, result_of, rigtune
from support.models import DATA, random_model

QUICK = ["-p", 16, "-n", 4]


def test_inspect_counts_what_a_token_reads(chat_model):
    sizes = {tensor.name: tensor.n_bytes for tensor in gguf.GGUFReader(chat_model).tensors}
    shares = {name: 1 / 290 if "embd" in name else 2 / 4 if "_exps" in name else 1 for name in sizes}
    result = result_of("inspect", chat_model)
    assert (result["architecture"], result["embedded_support"]) == ("qwen3moe", True)
    assert result["tensor_bytes"] == sum(sizes.values())
    assert result["active_bytes_per_token"] == round(sum(sizes[name] * shares[name] for name in sizes))


def test_inspect_describes_what_the_engine_refuses(tmp_path):
    path = random_model("mamba").write(tmp_path / "m.gguf")
    assert result_of("inspect", path)["embedded_support"] is False
    assert "estimated from tensor names" in rigtune("inspect", path).stdout
    for command in (["bench"], ["tune"], ["run", "--prompt=a"]):
        assert "architecture 'mamba'" in refusal_of(*command, path)


def test_topology():
    result = result_of("topology")
    assert set(result["allowed_cpus"]) == os.sched_getaffinity(0)
    assert {"cpus", "package"} <= result["cores"][0].keys()
    assert {"id", "cpus", "memory_bytes"} <= result["nodes"][0].keys()
    assert {"gpus", "dimms"} <= result.keys()
    assert "Allowed CPUs" in rigtune("topology").stdout


def test_bandwidth():
    result = result_of("bandwidth")
    assert result["total_bytes_per_second"] > 0
    assert {"cpu_node", "memory_node", "bytes_per_second"} <= result["matrix"][0].keys()


def test_bench_reports_speeds_settings_evidence_and_bytes(chat_model):
    result = result_of("bench", chat_model, *QUICK, "-d", 130, "-r", 3, "--threads", 1, "--breakdown")
    assert result["decode_tps"] == sorted(result["decode_runs"])[1] and result["prompt_tps"] > 0
    assert (result["settings"]["threads"], result["settings"]["batch_threads"]) == (1, 1)
    assert result["placement"]["comparison"]["status"] == "unavailable"
    read = {cost["name"]: cost["read_bytes"] for cost in result["breakdown"]["decode"]}
    assert read["expert down"] == pytest.approx(2 * 2 * 256 * 144, rel=0.03)  # layers, experts, Q4_K blocks


def test_a_test_that_was_not_run_has_no_speed(chat_model):
    assert result_of("bench", chat_model, "-p", 0, "-n", 2)["prompt_tps"] is None
    shown = rigtune("bench", chat_model, "-p", 0, "-n", 2, "--breakdown").stdout
    assert "Per decode token" in shown and "Prompt" not in shown


def test_the_built_in_model_is_labelled_synthetic():
    assert re.search(r"Model +Built-in model \(synthetic\)", rigtune("bench", *QUICK, "-r", 1).stdout)


def test_run_streams_a_repeatable_answer(chat_model):
    arguments = ["run", chat_model, "--prompt", "hello", "-n", 20, "--seed", 5]
    *events, result = events_of(*arguments)
    pieces = [event["text"] for event in events if event["event"] == "text"]
    assert len(pieces) > 1 and "".join(pieces) == result["text"] == result_of(*arguments)["text"]


def test_run_applies_the_chat_template(chat_model):
    greedy = ["run", chat_model, "-n", 8, "--temperature", 0]
    chat = result_of(*greedy, "--system", "a", "--prompt", "-", input="hello")
    raw = result_of(*greedy, "--raw", "--prompt", "<system>a</s><user>hello</s><assistant>")
    assert (chat["prompt_tokens"], chat["text"]) == (raw["prompt_tokens"], raw["text"])


def test_run_stops_when_the_context_is_full(chat_model):
    result = result_of("run", chat_model, "--raw", "--prompt", "hello", "--context", 6, "--temperature", 0)
    assert (result["finish_reason"], result["generated_tokens"]) == ("context", 4)


def test_a_released_profile_keeps_the_context_that_it_ran_with(tmp_path):
    model = random_model()
    model.metadata["llama.context_length"] = 100_000
    path = str(model.write(tmp_path / "m.gguf"))
    old, new = (DATA / "profiles" / f"format-{number}.toml" for number in (1, 2))
    assert [choose(path, profile, {}, ignore).settings.context for profile in (old, new)] == [4096, None]
    assert choose(path, old, {"context": "9000"}, ignore).settings.context == 9000
    assert "--context 4096" in " ".join(launch_of(read_profile(old)).start.words)


def test_export_writes_the_profile_it_read(tmp_path):
    sample = DATA / "profiles" / "format-1.toml"
    result_of("export", sample, "--format", "profile", "--out", tmp_path / "copy.toml")
    assert (tmp_path / "copy.toml").read_text() == rigtune("export", sample).stdout == sample.read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bench", "--thread", "2"], "--threads"),
        (["bench", "--threads", "many"], "whole number"),
        (["bench", "--cores", "8000"], "CPU 8000 is absent"),
        (["bench", "--profile", "absent.toml"], "No such file"),
        (["bench", "--context", "8"], "512 tokens do not fit in a context of 8"),
        (["run", "--prompt", "a b c d e f", "--context", "20"], "do not fit in a context of 20"),
        (["run", "--prompt", "a" * 100_000], "cannot fit in a context"),
        (["tune", "--budget", "soon"], "90s, 5m or 1h"),
        (["tune", "--out", "."], "Cannot write a profile"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_gets_one_line_or_an_error_event(chat_model, arguments, cause):
    assert cause in refusal_of(*arguments, chat_model)
    last = events_of(*arguments, chat_model, status=2)[-1]
    assert last["event"] == "error" and cause in last["message"]


def test_without_a_display_the_terminal_is_offered():
    bare = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")}
    assert "rigtune tune" in refusal_of(status=1, env=bare)


def test_neither_inspect_nor_the_window_imports_numba(chat_model):
    pages = "from rigtune.app.window.window import PAGES; [page.load() for page in PAGES.values()]"
    for arguments in (["-m", "rigtune", "inspect", chat_model], ["-c", pages]):
        done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True)
        imported = set(done.stderr.split())
        assert done.returncode == 0 and "rigtune.engine.base.settings" in imported and "numba" not in imported


def test_experts_leaves_out_sizes_below_one_expert(known_ceiling, chat_model):
    assert [point["fraction"] for point in result_of("experts", chat_model, "-n", 16)["curve"]] == [0.25, 0.5, 0.75]
    assert "less than one of 8 experts" in rigtune("experts", chat_model, "-n", 16, "--fractions", "5%").stderr
