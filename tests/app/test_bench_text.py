"""`bench --text`, and the tuner's trials of speculation, which both time real answers."""

import click
import pytest

from rigtune import InputError, RigtuneError, Settings
from rigtune.engine.base.events import Progress, ignore
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.tuning.embedded import real_text
from rigtune.engine.tuning.embedded.speculation import speculations
from rigtune.engine.tuning.embedded.trial_protocol import TrialRequest
from rigtune.engine.tuning.stages import TrialStage
from support.answering import with_a_vocabulary
from support.commands import events_in_process
from support.models import reference
from support.variants import model_file


def bench(model, tmp_path, content, *flags):
    (tmp_path / "text").write_bytes(content)
    return events_in_process("bench", model, "--text", tmp_path / "text", "--threads", 1, "-r", 2, *flags)[-1]


def test_the_answer_is_the_greedy_one_with_drafts_or_without(chat_model, tmp_path):
    asked = ["--prompt", "hello\nhe", "--temperature", 0, "-n", 12, "--threads", 1]
    expected = events_in_process("run", chat_model, *asked)[-1]["text"]
    plain = bench(chat_model, tmp_path, b"\xef\xbb\xbfhello\r\nhe\r\n\r\n", "-n", 12)
    drafted = bench(chat_model, tmp_path, b"hello\nhe", "-n", 12, "--draft", chat_model, "--parallel", 2)
    assert plain["text"] == drafted["text"] == expected != ""
    assert plain["draft_acceptance"] is None and drafted["draft_acceptance"] in (1, None)
    assert len(plain["decode_runs"]) == 2 and plain["decode_tps"] > 0 and plain["workload"]["decode_tokens"] == 11


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (b" \n", [], "The text is empty"),
        (b"hello " * 99, ["--context", 20], "fit in a context of 20"),
        (b"hello", ["-d", 5], "takes no -p, -d"),
    ],
)
def test_a_text_that_cannot_be_timed_is_refused(content, flags, cause, chat_model, tmp_path):
    with pytest.raises((InputError, click.UsageError), match=cause):
        bench(chat_model, tmp_path, content, *flags)


def test_the_tuner_tries_each_way_that_a_model_allows(chat_model, tmp_path):
    predicting = with_a_vocabulary(reference("glm4moe")[0], tmp_path)
    assert speculations(open_model(chat_model), Settings()) == ("off", "lookup")
    assert speculations(predicting, Settings(draft="small.gguf")) == ("off", "lookup", "mtp", "draft")
    assert speculations(open_model(model_file("glm4moe")), Settings()) == ()  # which cannot read text


def test_a_trial_that_speculates_reads_its_depth_once_and_refuses_answers_that_loop(chat_model, monkeypatch):
    settings = Settings(speculate="lookup", parallel=2, threads=1)
    request = TrialRequest(b"", TrialStage.SPECULATION, settings, Workload(20, 6, depth=300), repeats=2)
    with Runner(open_model(chat_model), settings) as runner:
        events = []
        runs = real_text.RealText(runner, request, events.append).measure()
        assert {type(event) for event in events} == {Progress}
        assert len(runs.speeds.decode_runs) == 2 and runner.evaluated_tokens["prompt"] <= 300 + 6 * 20
        assert [(answer.prompt_tokens, answer.decoded_tokens) for answer in runs.answers] == [(320, 6)] * 4
        monkeypatch.setattr(real_text, "loops", lambda text: True)
        with pytest.raises(RigtuneError, match="looped 4 times"):
            real_text.RealText(runner, request, ignore).measure()
