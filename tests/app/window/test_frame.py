import pytest

from rigtune import RigtuneError
from rigtune.app.window import launch


def test_missing_system_libraries_are_named_by_package(monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    monkeypatch.setattr(launch, "_loads", lambda library: library not in ("libEGL.so.1", "libxcb-cursor.so.0"))
    with pytest.raises(RigtuneError, match="apt install libegl1 libxcb-cursor0`"):
        launch.check_display()
