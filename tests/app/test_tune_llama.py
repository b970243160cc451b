import json
import math
import mmap
import shlex
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from support.commands import RIGTUNE, events_of, free_port, refusal_of, result_of, rigtune
from support.llama import REAL_SERVER, asking, fake_server, needs_real_server, starts_in
from support.models import write_chat_model

# For tests that are not about the search itself.
FEW_TRIALS = [f"--pin={name}" for name in ("load_mode", "cpus", "batch", "micro_batch")]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its own file, which no engine of another test has mapped."""
    return write_chat_model(tmp_path_factory.mktemp("llama") / "chat.gguf")


@pytest.fixture
def pasted(known_ceiling, tmp_path, model):
    return lambda flags: f"{fake_server(tmp_path)} -m {model} {flags}"


def test_a_pasted_command_is_the_baseline_and_comes_back_faster(pasted, tmp_path, data_home):
    flags = "-t 8 -ub 4 -c 2048 --temp 0.3 --api-key sesame --host 0.0.0.0 --port 1 --log-file a.log --slot-save-path s"
    *events, result = events_of("tune", "--from", "-", input=pasted(flags))
    best = result["best"]["settings"]
    assert (result["verdict"], best["threads"], best["context"]) == ("faster", 1, 2048) and best["micro_batch"] == 512
    assert result["baseline"]["settings"]["threads"] == 8 and result["ceiling_share"] > 0
    assert events[[e["event"] for e in events].index("plan")]["stages"]["load mode"] == 2
    for start in starts_in(tmp_path):
        arguments = " ".join(start["arguments"])
        assert "--temp 0.3" in arguments and "--host 127.0.0.1" in arguments and start["victim"] == "1000\n"
        assert not {"sesame", "a.log", "--slot-save-path", "0.0.0.0"} & set(start["arguments"])
    assert not any(b"sesame" in path.read_bytes() for path in data_home.rglob("*") if path.is_file())

    script = rigtune("export", "--run", result["run"], "--format", "sh").stdout
    assert all(kept in script for kept in ("--log-file a.log", "--host 0.0.0.0 --port 1", '--api-key "$LLAMA_API_KEY"'))
    again = result_of("bench", "--profile", result["profile_path"])
    assert again["decode_tps"] == pytest.approx(result["best"]["decode_tps"], rel=0.01)  # the speeds are made up
    assert "serve --profile" in refusal_of("run", "--profile", result["profile_path"], "--prompt", "hi")


def test_trials_that_fail_are_rows_with_their_causes(pasted):
    errors = [trial["error"] for trial in result_of("tune", "--from", pasted("-a faulty"))["trials"] if trial["error"]]
    assert len(errors) == 2 and errors[0].endswith("no direct I/O here.") and "lack of memory" in errors[1]
    assert "looped" in rigtune("tune", "--from", pasted("-a looping")).stderr
    assert [run["state"] for run in result_of("history")["runs"]] == ["failed", "finished"]


def test_a_pasted_pattern_is_drawn_and_beaten_by_a_layout_that_fits(known_ceiling, tmp_path):
    model = write_chat_model(tmp_path / "deep.gguf", layers=12)
    program = fake_server(tmp_path, "levers", "  CUDA0: Card (64 MiB, 64 MiB free)")
    pasted = f"{program} -m {model} -a cramped -t 1 -c 512 -ngl 99 -ot nothing=CPU -ot exps=CPU"
    pins = [f"--pin={name}" for name in ("moe_cache_mib", "threads", "speculate", "poll", "repack", "offload_batch")]
    shown = rigtune("tune", "--from", pasted.replace("-ot nothing=CPU ", ""), *FEW_TRIALS, *pins)
    assert "CUDA0 ran out of memory" in shown.stderr and shown.stdout.startswith("Faster")
    assert shown.stdout.count("layers:") == 2 and "experts of 0-11" in shown.stdout
    won = starts_in(tmp_path)[-1]["arguments"], starts_in(tmp_path)[-2]["arguments"]
    rules = {arguments[arguments.index("--override-tensor") + 1] for arguments in won} - {"exps=CPU"}
    script = rigtune("export", "--run", 1, "--format", "sh").stdout
    assert shlex.quote(rules.pop()) in script and " exps=CPU" not in script
    assert "--offline" in won[0] and "--offline" not in script
    planned = rigtune("tune", "--from", pasted, "--plan")
    assert "-ot nothing=CPU matches no tensor" in planned.stderr and "The baseline's layers" in planned.stdout


def test_a_setting_that_changes_answers_is_shown_with_how_much(known_ceiling, tmp_path, model):
    pins = [f"--pin={name}" for name in ("threads", "speculate", "poll", "repack", "flash_attention")]
    pasted = f"{fake_server(tmp_path, 'levers')} -m {model} -t 1 -c 128"
    result = result_of("tune", "--from", pasted, "--try", "kv_type=f16", "-n", 8, *FEW_TRIALS, *pins)
    assert result["answer_change"]["kl_divergence"] == pytest.approx(0.8 * math.log(1.6) + 0.2 * math.log(0.4))
    assert "--cache-type-k f16" in rigtune("export", result["profile_path"], "--format", "sh").stdout


def test_a_hung_trial_is_ended(pasted):
    result = result_of("tune", "--from", pasted("-a hanging -t 2"), "--budget", "10m", *FEW_TRIALS)
    assert result["verdict"] == "faster" and any("hung" in (trial["error"] or "") for trial in result["trials"])


def children_with(flag, pid):
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.NoSuchProcess):  # an earlier trial's server may just have ended
            if flag in child.cmdline():
                found.append(child)
    return found


def test_a_killed_run_leaves_no_server_and_is_resumed(pasted, tmp_path):
    command = [*RIGTUNE, "tune", "--json", "--from", pasted("-a hanging -t 2"), *FEW_TRIALS]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tuner:
        events = []
        while not events or events[-1].get("stage") != "Tuning: flash attention":
            events.append(json.loads(tuner.stdout.readline()))
        while not (servers := children_with("--flash-attn", tuner.pid)):
            time.sleep(0.01)
        tuner.send_signal(signal.SIGKILL)
    assert all(server.status() == "zombie" for server in psutil.wait_procs(servers, timeout=5)[1])
    assert result_of("history")["runs"][0]["state"] == "interrupted"
    program = tmp_path / "serving.py"
    program.write_text(program.read_text().replace('"hanging"', "None"))  # waiting out a hang is tested above
    *later, result = events_of("tune", "--resume")
    ended = [event["trial"] for event in events if event["event"] == "trial"]
    assert [event["trial"] for event in later if event.get("replayed")] == ended
    assert (result["verdict"], result["run"]) == ("faster", 1) and "No run is unfinished" in refusal_of(
        "tune", "--resume"
    )


def test_a_process_that_maps_the_model_is_named_and_left_alone(pasted, model):
    with model.open() as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        assert f"({psutil.Process().pid}) has this model open" in refusal_of("tune", "--from", pasted(""))
        with subprocess.Popen(
            [*RIGTUNE, "tune", "--json", "--wait", "--from", pasted("")], stdout=subprocess.PIPE
        ) as tuner:
            assert b"Waiting" in tuner.stdout.readline()
            tuner.terminate()
        assert mapped[:4] == b"GGUF"


def test_both_engines_are_ranked_in_the_same_rounds(known_ceiling, tmp_path, model):
    program, serving = fake_server(tmp_path), tmp_path / "serving.py"
    serving.write_text(serving.read_text().replace("/ 20 *", "* 20 *").replace(") / 20,", "),"))
    flags = ["--backend", "both", "-p", 64, "-n", 8, "--pin", "huge_pages", *FEW_TRIALS]
    result = result_of("tune", "--from", f"{program} -m {model} -t 2 --jinja", *flags)
    assert (result["verdict"], result["profile"]["backend"]) == ("faster", "embedded")
    assert [trial["backend"] for trial in result["runners_up"]] == ["llama.cpp"]
    assert any("lacks: --jinja" in note for note in result["notes"])


def test_history_commands_and_the_plan(pasted):
    assert result_of("tune", "--plan", "--from", pasted(""))["trials"] > 3 and result_of("history")["runs"] == []
    result_of("tune", "--from", pasted(""), "--goal", "decode", *FEW_TRIALS)
    assert result_of("tune", "--rerun", 1)["goal"] == "decode"
    assert result_of("history", "--compare", 1, 2)["warning"] is None
    assert [run["note"] for run in result_of("history", "--note", 1, "new fan", "--delete", 2)["runs"]] == ["new fan"]
    assert len(result_of("history", "--restore", 2)["runs"]) == 2 and "no run 7" in refusal_of("history", "--delete", 7)


@needs_real_server
def test_a_real_server_is_tuned_and_its_exports_answer(known_ceiling, model, tmp_path):
    port = free_port()
    pasted = shlex.join(
        [REAL_SERVER, "-m", str(model), "-t", "1", "-ub", "4", "-c", "512", "--no-mmap", "--port", str(port)]
    )
    result = result_of("tune", "--from", pasted, "-p", 80, "-n", 8, "-d", 16, "--out", tmp_path / "p.toml")
    assert result["verdict"] != "provisional" and not [trial["error"] for trial in result["trials"] if trial["error"]]
    for name in ("sh", "llama-preset"):
        result_of("export", tmp_path / "p.toml", "--format", name, "--out", tmp_path / name)
    with asking(["sh", tmp_path / "sh"], port) as ask:
        assert ask("/completion", prompt="hello", n_predict=4, ignore_eos=True)["timings"]["predicted_n"] == 4
    with asking([REAL_SERVER, "--models-preset", tmp_path / "llama-preset", "--port", str(port)], port) as ask:
        answer = ask("/completion", model="Tiny-b-chat-b", prompt="hello", n_predict=4, ignore_eos=True)
        assert answer["timings"]["predicted_n"] == 4


def test_builds_are_ranked_on_a_users_requests_and_an_update_is_checked(known_ceiling, tmp_path, model, data_home):
    old, new = (fake_server(tmp_path / name).parent for name in ("old", "new"))
    for name, before, after in (("llama-server", "1 (fake)", "2 (fake)"), ("serving.py", "/ 20", "/ 40")):
        (new / name).write_text((new / name).read_text().replace(before, after))
    request = {"messages": [{"role": "user", "content": "The password is swordfish. " * 4}]}
    (tmp_path / "requests.jsonl").write_text(json.dumps(request))
    flags = ["--llama-dir", old, "--llama-dir", new, "--workload", tmp_path / "requests.jsonl", *FEW_TRIALS]
    flags += ["--pin=threads=1", "--pin=batch_threads=1", "--pin=flash_attention"]
    events = events_of("tune", model, *flags)
    result = events[-1]
    assert [rank["build"] for rank in result["ranking"]] == ["llama.cpp 2 (fake)", "llama.cpp 1 (fake)"]
    assert result["ranking"][1]["behind"] == pytest.approx(-0.5, abs=0.01)
    assert result["profile"]["llama"]["program"] == str(new / "llama-server")
    report = rigtune("export", "--run", 1, "--format", "markdown").stdout
    assert "llama.cpp 1 (fake)" in report and "swordfish" not in report + json.dumps(events)
    assert not any(b"swordfish" in path.read_bytes() for path in data_home.rglob("*") if path.is_file())

    assert result_of("recheck", "--run", 1, "-r", 2)["verdict"] == "no-difference"
    slower = result_of("recheck", result["profile_path"], "--llama-dir", old, "-r", 2)
    assert (slower["verdict"], slower["recorded_build"]) == ("slower", "llama.cpp 2 (fake)")
    (series,) = result_of("history")["builds"]
    assert [point["source"] for point in series["points"]] == ["tune", "tune", "recheck", "recheck"]
    assert "Speed by build" in rigtune("history").stdout
