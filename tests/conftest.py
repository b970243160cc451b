import os
import signal
from pathlib import Path

import pytest

from rigtune.engine.base.events import ignore
from rigtune.engine.machine.blas import idle_own_blas
from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.machine.topology import read_topology
from rigtune.engine.telemetry.readings import Bandwidth
from rigtune.engine.telemetry.records import Ceiling, Records
from support import models

os.environ["QT_QPA_PLATFORM"] = "offscreen"
pytest_plugins = ["support.library"]


def pytest_addoption(parser):
    parser.addoption("--llama-cpp", default="", help="llama.cpp's source folder, built into build/")
    parser.addoption("--ik", default="", help="ik_llama.cpp's source folder, built into build/")
    parser.addoption("--clients", default="", help="the folder that make test-clients installs real clients into")
    parser.addoption("--linux", default="", help="Linux's source folder, for its tables of hardware events")
    parser.addoption("--models", default="", help="the folder of converted models")


def pytest_configure(config):
    # A script's background job ignores Ctrl-C, and the programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    idle_own_blas()  # for the processes that tests start, and those that share out the tests
    # Hundreds of processes import the same modules.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Compiled kernels are kept from one run to the next, apart from the user's own.
    os.environ["XDG_CACHE_HOME"] = str(Path(config.rootpath, ".pytest_cache", "xdg"))


@pytest.fixture(autouse=True)
def data_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "data" / "rigtune"


@pytest.fixture(autouse=True)
def runtime_home(tmp_path_factory, monkeypatch):
    """Keeps the rates of engines outside a test from reaching its monitor."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("run")))


@pytest.fixture
def known_ceiling(data_home):
    """Spares each tune the seconds that measuring one takes."""
    Records(read_topology(), ignore).add(Ceiling(Bandwidth([], 50e9, threads=1)))


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    """A small quantised mixture of experts with a tokenizer and a chat template."""
    return models.write_chat_model(tmp_path_factory.mktemp("models") / "chat.gguf")


@pytest.fixture
def pretend(monkeypatch):
    """Lets the engine run on a made-up machine."""
    monkeypatch.setattr(os, "sched_setaffinity", lambda pid, cpus: None)
    monkeypatch.setattr("rigtune.engine.machine.memory.pages.set_policy", lambda *arguments: None)
    monkeypatch.setattr("rigtune.engine.runtime.runner.read_free_memory", lambda: FreeMemory(None, {}))
