"""Every tuning run and its trials, in SQLite. A trial is committed as it ends."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal, cast

import msgspec
import psutil

from rigtune.engine.base.declarations import declarations_of, text_of
from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.base.files import data_directory, json_bytes
from rigtune.engine.telemetry.records import timestamp
from rigtune.engine.tuning.findings import Recheck
from rigtune.engine.tuning.request import TuningRequest
from rigtune.engine.tuning.results import Trial
from rigtune.engine.tuning.store.profile import MachineIdentity, ModelIdentity, Profile

FORMAT = 2  # the same tables as 1, whose rows may hold what profiles of format 2 do
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY AUTOINCREMENT, started_at TEXT NOT NULL, state TEXT NOT NULL,
    owner TEXT NOT NULL, setup TEXT NOT NULL, profile TEXT, note TEXT NOT NULL DEFAULT '', deleted INTEGER DEFAULT 0);
CREATE TABLE IF NOT EXISTS trials (id INTEGER PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs, trial TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
"""
# Made when it is first needed, so that a history without it is still of this format.
_RECHECKS = "CREATE TABLE IF NOT EXISTS rechecks (id INTEGER PRIMARY KEY, recheck TEXT NOT NULL)"
_TABLE = msgspec.json.Decoder(dict[str, msgspec.Raw] | None)
_PROFILE = msgspec.json.Decoder(Profile)
COLUMNS = ("Run", "Date", "Model", "Goal", "Baseline", "Best", "Gain", "Status", "Note")
State = Literal["running", "finished", "stopped", "failed", "interrupted", "unreadable"]
_Row = tuple[int, str, State, str, str, bytes, bytes | None]


class Setup(msgspec.Struct):
    request: TuningRequest
    model: ModelIdentity
    machine: MachineIdentity
    build: str  # of each engine that takes part

    def unlike(self, other: "Setup") -> list[str]:
        pairs = {
            "machine": (self.machine.fingerprint, other.machine.fingerprint),
            "model": (self.model.fingerprint, other.model.fingerprint),
            "build": (self.build, other.build),
            "workload": (self.request.workload, other.request.workload),
            "number of sequences": (self.request.sequence_count, other.request.sequence_count),
        }
        return [name for name, (ours, theirs) in pairs.items() if ours != theirs]


class KeptRecheck(msgspec.Struct):
    measured_at: str
    setup: Setup
    recheck: Recheck


class Run(msgspec.Struct):
    id: int
    started_at: str
    state: State
    note: str
    setup: Setup | None = None
    profile: Profile | None = None

    @property
    def can_resume(self) -> bool:
        outcome = self.profile.measurements if self.profile else None
        unconfirmed = not outcome or outcome.verdict == "provisional"
        return unconfirmed and self.state not in ("running", "unreadable")

    def row(self) -> list[str]:
        facts = self.facts()
        return [facts.get(column, "") for column in COLUMNS]

    def facts(self) -> dict[str, str]:
        outcome = self.profile.measurements if self.profile else None
        setup = self.setup
        facts = {"Run": str(self.id), "Date": self.started_at[:16].replace("T", " ") + " UTC"}
        facts["Status"] = outcome.verdict if outcome and self.state == "finished" else self.state
        if setup:
            facts |= {
                "Model": f"{setup.model.name} (synthetic)" if setup.model.synthetic else setup.model.name,
                "Machine": setup.machine.description,
                "Build": setup.build,
                "Goal": setup.request.goal,
                "Tests": setup.request.workload.describe(),
            }
        if outcome:
            for name, trial in (("Baseline", outcome.baseline), ("Best", outcome.best)):
                facts[name] = f"{trial.prompt_tps:.0f} prompt, {trial.decode_tps:.1f} decode"
            facts["Gain"] = "unconfirmed" if outcome.gain is None else f"{outcome.gain:+.1%}"
            facts["Back end"] = outcome.best.backend
            settings = outcome.best.settings
            values = {each.label: getattr(settings, name) for name, each in declarations_of(type(settings)).items()}
            facts |= {label: text_of(value) for label, value in values.items() if value is not None}
        return facts | {"Note": self.note}


def compare(first: Run, second: Run) -> tuple[str, list[tuple[str, str, str]]]:
    """Return a warning, if they are not alike enough to compare, and their facts side by side."""
    unlike = first.setup.unlike(second.setup) if first.setup and second.setup else []
    warning = ""
    if unlike:
        warning = f"These runs differ in {' and '.join(unlike)}, so their speeds differ for more than settings."
    ours = first.facts()
    theirs = second.facts()
    return warning, [(name, ours.get(name, ""), theirs.get(name, "")) for name in ours | theirs]


class History:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path or data_directory() / "history.sqlite3"

    def begin(self, setup: Setup, resumed: int | None = None) -> int:
        values = (_owner(os.getpid()), json_bytes(setup).decode())
        with self._open() as database:
            database.execute(f"PRAGMA user_version = {FORMAT}")
            if resumed:
                database.execute(
                    "UPDATE runs SET state = 'running', owner = ?, setup = ? WHERE id = ?", (*values, resumed)
                )
                return resumed
            insert = "INSERT INTO runs (state, owner, setup, started_at) VALUES ('running', ?, ?, ?)"
            return database.execute(insert, (*values, timestamp())).lastrowid or 0

    def adopt(self, profile: Profile, note: str) -> None:
        """Add a run that was made elsewhere, unless it is here already."""
        if not (profile.measurements and profile.model and profile.machine):
            raise InputError("That profile holds no measurements. Give one that rigtune tune wrote.")
        outcome = profile.measurements
        as_listed = msgspec.structs.replace(outcome, trials=[])
        if any(run.profile and run.profile.measurements == as_listed for run in self.runs()):
            return
        request = TuningRequest(workload=outcome.workload, goal=outcome.goal, command=profile.llama)
        if profile.backend == "embedded":
            own = (trial.settings for trial in (*outcome.trials, outcome.best) if trial.backend == "embedded")
            request.embedded = next(own)
        else:
            is_of_the_baseline = outcome.best.settings.build is None
            request.llama = outcome.baseline.settings if is_of_the_baseline else profile.settings
        build = profile.tuned_build if profile.llama or outcome.build else "Rigtune, elsewhere"
        run = self.begin(Setup(request, profile.model, profile.machine, build))
        for trial in outcome.trials:
            self.add_trial(run, trial)
        self.change(run, note)
        self.end(run, "finished", profile)

    def add_trial(self, run: int, trial: Trial) -> None:
        with self._open() as database:
            database.execute("INSERT INTO trials (run, trial) VALUES (?, ?)", (run, json_bytes(trial).decode()))

    def end(self, run: int, state: State, profile: Profile | None) -> None:
        text = profile and json_bytes(profile).decode()
        with self._open() as database:
            database.execute(
                "UPDATE runs SET state = ?, profile = coalesce(?, profile) WHERE id = ?", (state, text, run)
            )

    def add_recheck(self, setup: Setup, recheck: Recheck) -> None:
        text = json_bytes(KeptRecheck(timestamp(), setup, recheck)).decode()
        with self._open() as database:
            database.execute(_RECHECKS)
            database.execute("INSERT INTO rechecks (recheck) VALUES (?)", (text,))

    def rechecks(self) -> list[KeptRecheck]:
        if not self.path.exists():
            return []
        rechecks = []
        with self._open() as database:
            if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'rechecks'").fetchone():
                for (text,) in database.execute("SELECT recheck FROM rechecks ORDER BY id"):
                    with suppress(msgspec.DecodeError, InputError):
                        rechecks.append(msgspec.json.decode(text, type=KeptRecheck))
        return rechecks

    def change(self, run: int, note: str | None = None, deleted: bool | None = None) -> None:
        """A deleted run is only hidden, so that it can be restored."""
        self.run(run)
        with self._open() as database:
            update = "UPDATE runs SET note = coalesce(?, note), deleted = coalesce(?, deleted) WHERE id = ?"
            database.execute(update, (note, deleted, run))

    def runs(self) -> list[Run]:
        """Newest first. Their profiles lack the list of trials, which is nearly all of the cost of reading one."""
        return [_run_of(row, _profile_without_trials) for row in self._select("NOT deleted")]

    def runs_to_encode(self) -> list[Run]:
        """Newest first, and whole. Their trials are still JSON, to be passed on as they are stored."""
        return [_run_of(row, _profile_to_encode) for row in self._select("NOT deleted")]

    def run(self, number: int) -> Run:
        """The whole of one run."""
        if not (found := self._select("id = ?", number)):
            raise InputError(f"There is no run {number}. List them with rigtune history.")
        return _run_of(found[0], _PROFILE.decode)

    def trials(self, run: int) -> list[Trial]:
        trials = []
        with self._open() as database:
            for (text,) in database.execute("SELECT trial FROM trials WHERE run = ? ORDER BY id", (run,)):
                with suppress(msgspec.DecodeError, InputError):  # it is measured again
                    trials.append(msgspec.json.decode(text, type=Trial))
        return trials

    def _select(self, condition: str, *values: object) -> list[_Row]:
        if not self.path.exists():
            return []
        with self._open() as database:
            columns = "id, started_at, state, note, owner, CAST(setup AS BLOB), CAST(profile AS BLOB)"
            query = f"SELECT {columns} FROM runs WHERE {condition} ORDER BY id DESC"
            return database.execute(query, values).fetchall()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=10)) as database, database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > FORMAT:
                    raise RigtuneError(
                        f"{self.path} has format {version}, and this Rigtune reads {FORMAT}. Upgrade it."
                    )
                if version == 0:
                    database.executescript(_SCHEMA)
                yield database
        except (sqlite3.Error, OSError) as error:
            advice = "Check its folder's space and permissions, or move the file away to start afresh."
            raise RigtuneError(f"Cannot use the history {self.path}: {error}. {advice}") from error


def _owner(pid: int) -> str:
    """A process, in a form that no later one shares."""
    return f"{pid} {psutil.Process(pid).create_time():.0f}"


def _is_alive(owner: str) -> bool:
    try:
        pid = int(owner.partition(" ")[0])
        return _owner(pid) == owner and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, ValueError):
        return False


def _run_of(row: _Row, decode_profile: Callable[[bytes], Profile]) -> Run:
    number, started_at, state, note, owner, setup_json, profile_json = row
    if state == "running" and not _is_alive(owner):
        state = "interrupted"
    try:
        profile = decode_profile(profile_json) if profile_json else None
        return Run(number, started_at, state, note, msgspec.json.decode(setup_json, type=Setup), profile)
    except (msgspec.DecodeError, UnicodeDecodeError, InputError):
        return Run(number, started_at, "unreadable", note)


def _profile_without_trials(profile_json: bytes) -> Profile:
    return _split_off_trials(profile_json)[0]


def _profile_to_encode(profile_json: bytes) -> Profile:
    """Its list of trials is still JSON, so it is good for nothing else."""
    profile_json.decode()  # what is skipped over is not checked for being UTF-8
    profile, trials_json = _split_off_trials(profile_json)
    if profile.measurements and trials_json:
        profile.measurements.trials = cast(list[Trial], trials_json)
    return profile


def _split_off_trials(profile_json: bytes) -> tuple[Profile, msgspec.Raw | None]:
    """Raw values are skipped over, and nothing is built of them."""
    profile = _TABLE.decode(profile_json) or {}
    trials_json = None
    if "measurements" in profile and (outcome := _TABLE.decode(profile["measurements"])):
        trials_json = outcome.pop("trials", None)
        profile["measurements"] = msgspec.Raw(msgspec.json.encode(outcome))
    return _PROFILE.decode(msgspec.json.encode(profile)), trials_json
