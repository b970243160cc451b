import pytest
from PySide6.QtCore import QPointF
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFileDialog

from rigtune.app.window.pages.tune import page as tune_page
from rigtune.app.window.pages.tune.export_dialog import ExportDialog
from rigtune.engine.base.events import Error, Notice
from rigtune.engine.tuning.results import MemoryLimit, TrialEnded, TrialStarted
from rigtune.engine.tuning.stages import TrialStage
from rigtune.engine.tuning.store.profile import Profile, read_profile
from rigtune.widgets.tables.row_table import RowTable
from rigtune.widgets.tuning.layout_picture import LayoutPicture
from support import tuning_scenes
from support.llama import fake_server
from support.models import DATA, write_chat_model
from support.window import PATIENCE_MS, Script, choose_model, start_tuning, wait_until_idle


def rows_of(card):
    table = card.findChild(RowTable)
    columns = range(table.model().columnCount())
    return [[table.text(row, column) for column in columns] for row in range(table.row_count())]


@pytest.fixture
def page(open_window):
    return open_window("tune", transport=Script()).page("tune")


@pytest.mark.usefixtures("known_ceiling")
def test_a_model_is_tuned_and_its_profile_saved(qtbot, open_window, chat_model, tmp_path, monkeypatch):
    window = open_window()
    choose_model(qtbot, window, chat_model)
    assert window.picker.name.text() == "Tiny <b>chat</b>"
    notified = []
    monkeypatch.setattr(tune_page, "LONG_RUN_SECONDS", 0)
    monkeypatch.setattr(tune_page, "notify", lambda window, title, text: notified.append(text))
    page = start_tuning(window, prompt_tokens="32", decode_tokens="8")
    wait_until_idle(qtbot, window)
    summary = page.view.summary
    assert page.verdict.badge.text() in ("Faster", "No difference")
    assert notified[0].startswith(page.verdict.badge.text())
    assert [summary.stages.stages[index].name for index in (0, -1)] == ["Baseline", "Confirm"]
    assert summary.candidates.bars[0].name == "Your settings" and summary.candidates.bars[0].interval
    assert summary.progress.plot.x_ticks[-1][1].endswith((" s", " min")) and "Baseline" in summary.times.rows
    assert window.context.state.last_tuned.value is page.view.run.profile

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *arguments: (str(tmp_path / "saved.toml"), ""))
    page.export_button.click()
    dialog = page.findChild(ExportDialog)
    wait_until_idle(qtbot, window)
    with qtbot.waitSignal(dialog.accepted):
        dialog.save_button.click()
    assert read_profile(tmp_path / "saved.toml").model.path == str(chat_model)


@pytest.mark.usefixtures("known_ceiling")
def test_stop_keeps_finished_trials_as_provisional(qtbot, open_window, chat_model):
    window = open_window()
    choose_model(qtbot, window, chat_model)
    page = start_tuning(window, prompt_tokens="2048")
    qtbot.waitUntil(lambda: len(page.latest.trials) > 1, timeout=PATIENCE_MS)
    assert window.header.activity.text().startswith("Tuning")
    window.footer.stop_button.click()
    wait_until_idle(qtbot, window)
    assert page.verdict.badge.text() == "Provisional" and len(page.view.run.trials) > 1
    assert page.resume_button.isVisible() and page.new_button.isVisible()


def test_errors_appear_where_they_happen(qtbot, open_window, tmp_path):
    window = open_window()
    (tmp_path / "-empty.gguf").touch()
    choose_model(qtbot, window, tmp_path / "-empty.gguf")
    assert window.problem.isVisible() and "is empty" in window.problem.message.text()
    setup = start_tuning(window, placement="mirorr").setup
    wait_until_idle(qtbot, window)
    assert setup.problem.isVisible() and "Did you mean mirror?" in setup.problem.message.text()
    assert not setup.override_button.isVisible() and not setup.wait_button.isVisible()
    setup.problem.copy_button.click()
    assert "--placement=mirorr" in QGuiApplication.clipboard().text()


@pytest.mark.usefixtures("known_ceiling")
def test_a_pasted_command_is_planned_tuned_exported_and_checked_again(qtbot, open_window, tmp_path):
    window = open_window("tune")
    page = window.page("tune")
    form = page.setup.form
    form.engine.choose("llama.cpp")
    form.pasted.setPlainText(f"{fake_server(tmp_path)} -m {write_chat_model(tmp_path / 'm.gguf')} -t 8 --api-key hush")
    form.texts["pin"].setText("cpus load-mode batch flash-attention")  # fewer servers to start
    page.setup.plan_button.click()
    wait_until_idle(qtbot, window)
    assert page.setup.plan.candidates.value.text().startswith("≈ ") and not page.latest
    page.setup.start_button.click()
    wait_until_idle(qtbot, window)
    assert page.verdict.badge.text() == "Faster"
    assert [column.kind for column in page.view.summary.gains.columns][:2] == ["baseline", "change"]
    page.export_button.click()
    dialog = page.findChild(ExportDialog)
    wait_until_idle(qtbot, window)
    dialog.copy_button.click()
    assert "--threads 1" in QGuiApplication.clipboard().text() == dialog.preview.toPlainText()
    dialog.reject()
    page.recheck_button.click()
    wait_until_idle(qtbot, window)
    assert "the record" in page.recheck.words.text() and page.recheck.isVisible()
    window.close()
    assert "hush" not in (tmp_path / "config/rigtune/window.ini").read_text()


def test_a_verdict_gives_the_gain_its_interval_and_its_costs(page):
    page.show_profile(tuning_scenes.profile(), "")
    verdict = page.verdict
    assert verdict.gain.text() == "+62%" and "+59% to +66%" in verdict.interval.text().replace("\xa0", " ")
    assert next((stat.value.text(), stat.note.text()) for stat in verdict.speeds.values()) == ("35.7", "was 22.0")
    assert "2.5 GiB more memory" in verdict.sentence.text() and "DIMM C2 throttled" in verdict.caution.text()
    summary = page.view.summary
    assert [(level.name, level.text) for level in summary.progress.plot.levels][-1] == ("Limit", "≈ 43.1")
    figures = [column.figure for column in summary.gains.columns]
    assert figures == ["22.0", "+4.1", "+0.7", "+0.5", "+8.5", "35.7", "≈ 43.1"]
    assert [round(sum(s.milliseconds for s in shares), 1) for shares in summary.times.rows.values()] == [45.5, 28.0]
    assert page.view.replayed.isVisible()


def test_a_failed_trial_keeps_its_row_and_is_never_plotted(page):
    page.show_profile(tuning_scenes.profile(), "")
    summary = page.view.summary
    mirror = next(bar for bar in summary.candidates.bars if bar.name == "Mirror")
    assert (mirror.speed, mirror.warning) == (None, "The weights do not fit twice.")
    assert all(point.y > 0 for series in summary.progress.plot.series for point in series.points)
    page.view.views.choose("trials")
    assert page.view.trials.text(3, 2) == "unavailable" and "do not fit twice" in page.view.trials.text(3, 5)


def test_prompt_speed_is_shown_apart_and_has_no_memory_limit(page):
    page.show_profile(tuning_scenes.profile(), "")
    page.view.phase.choose("prompt")
    assert {level.name: level.text for level in page.view.summary.progress.plot.levels} == {
        "Baseline": "149",
        "Best": "197",
    }


def test_a_gain_within_the_noise_recommends_the_current_settings(page):
    baseline = tuning_scenes.profile().measurements.baseline
    within = {"verdict": "no-difference", "gain": 0.012, "gain_interval": (-0.02, 0.04), "contributions": []}
    page.show_profile(tuning_scenes.profile(best=baseline, ceiling_share=0.5, **within), "")
    assert page.verdict.gain.text() == "No gain" and "Keep the settings" in page.verdict.interval.text()
    assert "+1.2%" in page.verdict.sentence.text()
    names = [column.name for column in page.view.summary.gains.columns]
    assert names == ["Baseline", "Closest challenger", "Memory limit"]
    assert {bar.standing for bar in page.view.summary.candidates.bars} == {"baseline", "tried"}


def test_builds_depths_trades_layers_and_changed_answers_are_shown(qtbot, page):
    page.show_profile(tuning_scenes.profile_with_every_finding(), "")
    assert "KL divergence 0.0021" in page.verdict.caution.text()
    page.view.views.choose("details")
    qtbot.waitUntil(lambda: page.view.details.is_complete, timeout=PATIENCE_MS)
    cards = page.view.details.cards
    assert [row[1] for row in rows_of(cards["Builds"])] == ["Fastest", "Within the noise", "16.0% behind"]
    assert rows_of(cards["Prompts against decoding"])[1][2] == "2.4 read per token written"
    assert ["Placement", "first-touch", "row-split"] in rows_of(cards["Changed settings"])
    assert {"Speed against depth", "Threads", "Operations", "Placement"} <= cards.keys()
    picture = cards["Best layers"].findChild(LayoutPicture)
    picture.grab()
    assert picture.tip_at(QPointF(picture.width() - 2, 25)) == "Layers 62-93, experts' gate: 10.7 GiB on CPU"


@pytest.mark.parametrize("sample", sorted(path.name for path in (DATA / "profiles").glob("*.toml")))
def test_a_profile_of_every_format_is_drawn_and_labelled_replayed(qtbot, page, sample):
    page.open_file(DATA / "profiles" / sample)
    qtbot.waitUntil(page.view.isVisible, timeout=PATIENCE_MS)
    assert "Replayed from" in page.view.origin.text()
    for view in page.view.views.buttons:
        page.view.views.choose(view)
        qtbot.waitUntil(lambda: page.view.details.is_complete, timeout=PATIENCE_MS)
        page.grab()
    outcome = read_profile(DATA / "profiles" / sample).measurements
    assert page.view.trials.row_count() == (len(outcome.trials) if outcome else 0)
    assert bool(page.view.summary.candidates.bars) == bool(outcome)


def test_a_profile_without_measurements_and_a_broken_one_say_so(qtbot, page, tmp_path):
    (tmp_path / "bad.toml").write_text("format = ")
    page.open_file(tmp_path / "bad.toml")
    qtbot.waitUntil(page.setup.problem.isVisible, timeout=PATIENCE_MS)
    assert "not valid TOML" in page.setup.problem.message.text()
    page.show_profile(Profile(settings={"threads": 3}), "")
    assert "no measurements" in page.verdict.sentence.text() and page.export_button.isVisible()
    qtbot.waitUntil(lambda: page.view.details.is_complete, timeout=PATIENCE_MS)
    assert rows_of(page.view.details.cards["Changed settings"]) == [["Decode threads", "auto", "3"]]
    assert page.view.details.isVisible() and not page.view.summary.progress.isVisible()


def test_a_running_tune_shows_its_stages_and_an_unconfirmed_gain(qtbot, open_window):
    ended = map(TrialEnded, tuning_scenes.trials()[:6])
    started = TrialStarted(TrialStage.THREADS, 300, 1800)
    script = Script(tune=[tuning_scenes.PLAN, MemoryLimit(43.1), *ended, started])
    window = open_window("tune", transport=script)
    page = start_tuning(window)
    strip = page.view.summary.stages
    qtbot.waitUntil(lambda: any(stage.state == "running" for stage in strip.stages), timeout=PATIENCE_MS)
    assert [(stage.name, stage.state, stage.text) for stage in strip.stages[1:4]] == [
        ("Placement", "done", "Row-split"),
        ("Threads", "running", "trial 2"),
        ("Batch", "waiting", "1 to try"),
    ]
    assert page.verdict.gain.text() == "+16%" and "unconfirmed" in page.verdict.interval.text()
    assert not page.serve_button.isVisible() and page.view.summary.progress.plot.x_range == (0, 1800)
    assert window.header.activity.text() == "Tuning · about 25 min left"

    page.show_profile(tuning_scenes.profile(), "")
    page.back_button.click()
    assert page.verdict.badge.text() == "Running"


@pytest.mark.parametrize(
    ("cause", "remedy", "flag"),
    [("memory", "override_button", "--memory-check=off"), ("busy", "wait_button", "--wait")],
)
def test_a_refusal_offers_its_remedy(qtbot, open_window, cause, remedy, flag):
    script = Script(tune=[Error("It cannot start.", cause)])
    window = open_window("tune", transport=script)
    setup = start_tuning(window).setup
    wait_until_idle(qtbot, window)
    assert getattr(setup, remedy).isVisible()
    getattr(setup, remedy).click()
    wait_until_idle(qtbot, window)
    assert flag in script.started[-1]


def test_waiting_for_a_busy_machine_can_be_given_up(qtbot, open_window):
    script = Script(tune=[Notice("Waiting: make (12) is using the CPUs.", "note")])
    page = open_window("tune", transport=script).page("tune")
    page.setup.start("--wait")
    qtbot.waitUntil(page.continue_button.isVisible, timeout=PATIENCE_MS)
    assert "make (12)" in page.verdict.sentence.text()
    page.continue_button.click()
    qtbot.waitUntil(lambda: len(script.started) == 2, timeout=PATIENCE_MS)
    assert "--wait" not in script.started[1] and page.view.isVisible()


def test_the_form_gives_a_workload_and_several_builds_and_is_remembered(open_window):
    window = open_window("tune", transport=Script())
    form = window.page("tune").setup.form
    form.engine.choose("both")
    form.workload.choose("agent")
    form.builds.setPlainText("/opt/old build\n\n/opt/new\n")
    flags = [
        "--backend=both",
        "--goal=request",
        "--workload=agent",
        "--llama-dir=/opt/old build",
        "--llama-dir=/opt/new",
    ]
    assert form.arguments() == flags
    window.close()
    assert open_window("tune", transport=Script()).page("tune").setup.form.arguments() == flags
