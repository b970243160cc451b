"""After each fault there is no orphan, no half-written file and no lost trial, and the next start works."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from rigtune.engine.tuning.store.history import History
from rigtune.engine.tuning.store.profile import read_profile
from support.commands import RIGTUNE, refusal_of, result_of, rigtune, wait_until
from support.models import DATA, write_chat_model

pytestmark = pytest.mark.usefixtures("known_ceiling")
GOOD_PROFILE = (DATA / "profiles" / "format-1.toml").read_text()
QUICK = ["-p", 8, "-n", 4, "--pin", "huge_pages", "--pin", "threads", "--pin", "batch_threads"]
COMPILE_ONE = """
from rigtune.engine.kernels import library
from rigtune.engine.kernels.weights import repack
kernel = library.Kernel(repack.expand, weight_type="F32")
library.prepare([kernel], print)
print(int(library._loaded[kernel].from_disk))
"""
needs_mounts = pytest.mark.skipif(
    subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0, reason="no mount namespaces"
)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def tuning(model, out):
    """Yield the tuner and its trial process, once the baseline is measured and a further trial is running."""
    arguments = ["tune", "--json", model, "--out", out, "--budget", "1h", "-p", "2048", "-n", "512"]
    with subprocess.Popen([*RIGTUNE, *arguments], stdout=subprocess.PIPE, text=True) as tuner:
        try:
            events = map(json.loads, tuner.stdout)
            next(event for event in events if event["event"] == "trial")
            next(event for event in events if event.get("stage") == "Measuring")
            (trial,) = psutil.Process(tuner.pid).children()
            yield tuner, trial, events
        finally:
            tuner.kill()


def on_a_disk(options, folder, *command, **more):
    """Run with a new file system over the folder, which is filled unless it is read-only."""
    folder.mkdir(exist_ok=True)
    script = (
        f'mount -t tmpfs -o {options} none "$0"; cat /dev/zero > "$0/filler" 2> /dev/null; "$@"; echo $?; ls -A "$0"'
    )
    words = ["unshare", "-rm", "sh", "-c", script, folder, *map(str, command)]
    return subprocess.run(words, capture_output=True, text=True, **more)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_keeps_the_trials_and_the_good_profile(chat_model, tmp_path, number):
    (out := tmp_path / "p.toml").write_text(GOOD_PROFILE)
    with tuning(chat_model, out) as (tuner, trial, events):
        tuner.send_signal(number)
        result = list(events)[-1]
        assert (tuner.wait(), result["verdict"], result["profile_path"]) == (130, "provisional", None)
    assert len(History().trials(1)) == len(result["trials"]) and is_gone(trial) and out.read_text() == GOOD_PROFILE


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGSEGV, "Segmentation fault"), (signal.SIGKILL, "of memory")])
def test_a_crashed_trial_is_a_row_and_the_search_goes_on(chat_model, tmp_path, number, cause):
    with tuning(chat_model, tmp_path / "p.toml") as (_, trial, events):
        trial.send_signal(number)
        rows = (event["trial"] for event in events if event["event"] == "trial")
        assert cause in next(row["error"] for row in rows if row["error"])
        assert next(rows)["decode_tps"] > 0


def test_a_second_tuner_is_refused_until_the_first_is_killed(chat_model, tmp_path):
    with tuning(chat_model, tmp_path / "p.toml") as (tuner, trial, _):
        trial.suspend()  # so that it cannot end by itself, on finding its pipes closed
        assert "Another rigtune tune" in refusal_of("tune", chat_model)
        tuner.kill()
        wait_until(lambda: is_gone(trial))
    assert History().run(1).can_resume and History().trials(1) and not (tmp_path / "p.toml").exists()
    assert result_of("tune", chat_model, *QUICK)["run"] == 2


def test_a_killed_window_takes_its_tuner_and_trial_with_it(chat_model):
    script = (
        "import sys, pathlib; from PySide6.QtWidgets import QApplication\n"
        "from rigtune.app.window.window import Window\n"
        "a = QApplication([]); w = Window(pathlib.Path('/')); w.context.tune(['-p', '2048', sys.argv[1]]); a.exec()"
    )
    with subprocess.Popen([sys.executable, "-P", "-c", script, chat_model]) as window:
        try:
            wait_until(lambda: History().runs() and History().trials(1), 300)
            family = psutil.Process(window.pid).children(recursive=True)
        finally:
            window.kill()
    wait_until(lambda: all(map(is_gone, family)))
    assert len(family) == 2 and History().run(1).can_resume


@pytest.mark.parametrize("fault", ["deleted", "replaced"])
def test_a_model_that_changes_ends_the_run_and_keeps_its_trials(chat_model, tmp_path, fault):
    model = Path(shutil.copy(chat_model, tmp_path / "m.gguf"))
    with tuning(model, tmp_path / "p.toml") as (tuner, trial, events):
        model.unlink() if fault == "deleted" else write_chat_model(tmp_path / "new.gguf", layers=1).replace(model)
        assert "changed or removed" in list(events)[-1]["message"] and tuner.wait() == 1
    assert is_gone(trial) and History().trials(1) and not (tmp_path / "p.toml").exists()
    assert ("No such file" if fault == "deleted" else "another model") in rigtune("tune", "--resume").stderr


def test_a_corrupt_history_is_left_alone_and_tuning_goes_on(chat_model, data_home):
    (data_home / "history.sqlite3").write_text(junk := "not a database " * 99)
    done = rigtune("tune", chat_model, *QUICK)
    assert done.returncode == 0 and "move the file away" in done.stderr
    assert (data_home / "history.sqlite3").read_text() == junk and read_profile(next(data_home.glob("profiles/*")))


@needs_mounts
def test_a_full_disk_loses_no_result_and_leaves_no_part_of_a_file(chat_model, tmp_path):
    done = on_a_disk(
        "size=4k", full := tmp_path / "full", *RIGTUNE, "tune", chat_model, *QUICK, "--out", full / "p.toml"
    )
    assert done.stdout.startswith(("Faster", "No difference")) and done.stdout.endswith("\n1\nfiller\n")
    assert "No space left" in done.stderr and "export --run 1" in done.stderr
    assert "[settings]" in rigtune("export", "--run", 1).stdout


@needs_mounts
def test_a_read_only_home_is_named_at_once_or_done_without(chat_model, data_home, tmp_path):
    refused = on_a_disk("ro", data_home.parent, *RIGTUNE, "tune", chat_model, *QUICK)
    assert refused.stdout == "2\n" and "Give --out" in refused.stderr
    done = on_a_disk("ro", data_home.parent, *RIGTUNE, "tune", chat_model, *QUICK, "--out", tmp_path / "p.toml")
    assert "not being recorded" in done.stderr and read_profile(tmp_path / "p.toml").measurements


@needs_mounts
@pytest.mark.parametrize("options", ["ro", "size=4k"])
def test_kernels_compile_where_they_cannot_be_kept(options, tmp_path):
    variables = os.environ | {"RIGTUNE_CACHE": str(tmp_path / "cache")}
    done = on_a_disk(options, tmp_path / "cache", sys.executable, "-P", "-c", COMPILE_ONE, env=variables)
    assert "Set RIGTUNE_CACHE" in done.stdout and "\n0\n0\n" in done.stdout, done.stderr


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_corrupt_kernel_is_compiled_again(suffix, tmp_path):
    def cache_hits():
        variables = os.environ | {"RIGTUNE_CACHE": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-P", "-c", COMPILE_ONE], env=variables).split()[-1]

    cache_hits()
    (damaged,) = tmp_path.rglob(f"*.{suffix}")
    damaged.write_bytes(damaged.read_bytes()[:100])
    assert [cache_hits(), cache_hits()] == [b"0", b"1"]


def test_a_memory_limit_that_is_hit_while_loading_is_named(chat_model):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    done = rigtune("bench", chat_model, "--context", 2**20, preexec_fn=limit)
    assert done.returncode == 1 and "Cannot allocate" in done.stderr and "Traceback" not in done.stderr


def test_another_system_is_told_at_once():
    script = "import sys; sys.platform = 'darwin'; from rigtune.app.entry import main; main()"
    assert "needs Linux" in subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    "command",
    [
        ["tune", "blob", "--out"],
        ["tune", "blob", "--sbatch", "--out"],
        ["experts", "blob", "--save"],
        ["doctor", "--snapshot"],
        ["export", DATA / "profiles" / "format-1.toml", "--out"],
    ],
    ids=["tune", "sbatch", "experts", "doctor", "export"],
)
def test_no_command_writes_over_a_model(command, tmp_path):
    blob = tmp_path / "blob"  # Ollama's models have no suffix either
    write_chat_model(blob)
    before = blob.read_bytes()
    assert "is a model, and would be overwritten" in refusal_of(*command, blob, cwd=tmp_path)
    assert blob.read_bytes() == before
