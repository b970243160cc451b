"""Fixtures that keep a test away from the user's own models, and from the real hub."""

import os

import pytest

from support.fake_hub import running_hub


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home folder, with no variable that names a cache outside it."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGINGFACE_", "LLAMA_CACHE", "OLLAMA_", "RIGTUNE_CACHE", "XDG_CACHE_HOME")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr("rigtune.engine.library.places.OLLAMA_SERVICE_FOLDER", tmp_path / "service")
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def hub(home, monkeypatch):
    """The hub's client reads its variables as it is imported, so this process's copy is told too."""
    from huggingface_hub import constants

    with running_hub() as hub:
        for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / ".cache/huggingface/hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield hub
