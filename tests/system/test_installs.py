"""Each way to install runs the main job from outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.system
ROOT = Path(__file__).parents[2]
DEBIAN = ROOT / "packaging" / "debian"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, f"git+file://{ROOT}")
    return next(folder.glob("*.whl"))


def check_main_job(program, home, model):
    """With the installation read-only, and with no Qt to be had."""
    (home / "no-qt").mkdir()
    (home / "no-qt" / "PySide6.py").write_text("raise ImportError('libEGL.so.1')")
    locked = ["unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', home / "tools"]
    (home / "tools").mkdir(exist_ok=True)
    options = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(home / "no-qt")}}
    tune = ["tune", model, "-p", 8, "-n", 4, "--pin", "huge_pages", "--out", "p.toml", "--json"]
    assert json.loads(run(*locked, program, *tune, **options).splitlines()[-1])["verdict"] != "provisional"
    assert "<svg" in run(*locked, program, "export", "p.toml", "--format", "html", **options)


@pytest.mark.parametrize("tool", ["pip", "pipx", "uv"])
def test_with_pythons_installers(tool, wheel, chat_model, tmp_path):
    tools = tmp_path / "tools"
    places = {
        "PIPX_HOME": tools,
        "PIPX_BIN_DIR": tools / "bin",
        "UV_TOOL_DIR": tools,
        "UV_TOOL_BIN_DIR": tmp_path / "bin",
    }
    variables = os.environ | {name: str(path) for name, path in places.items()}
    if tool == "pip":
        run(sys.executable, "-m", "venv", tools)
        run(tools / "bin/pip", "install", "--no-compile", f"git+file://{ROOT}")
    elif tool == "pipx":
        run(sys.executable, "-m", "pipx", "install", "--pip-args=--no-compile", wheel, env=variables)
    else:
        run(sys.executable, "-m", "uv", "tool", "install", "--python", sys.executable, wheel, env=variables)
    check_main_job((tmp_path if tool == "uv" else tools) / "bin/rigtune", tmp_path, chat_model)
    shutil.rmtree(tools)


@pytest.mark.skipif(Path("/usr/lib/rigtune").exists(), reason="the package is installed, and would be removed")
def test_the_debian_package(wheel, chat_model, tmp_path):
    run(ROOT / "packaging/build-deb", wheel, env=os.environ | {"PIP": str(Path(sys.executable).with_name("pip"))})
    run("dpkg", "--install", next(wheel.parent.glob("*.deb")))
    try:
        check_main_job("/usr/bin/rigtune", tmp_path, chat_model)
        run("desktop-file-validate", "/usr/share/applications/rigtune.desktop")
        script = "source /usr/share/bash-completion/completions/rigtune; COMP_WORDS=(rigtune tu) COMP_CWORD=1; "
        assert run("bash", "-c", script + '_rigtune_completion rigtune; echo "${COMPREPLY[@]}"') == "tune\n"
        with subprocess.Popen("/usr/libexec/rigtune-helper", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as helper:
            assert "name" in json.loads(helper.stdout.readline())
    finally:
        run("dpkg", "--purge", "rigtune")
    assert not Path("/usr/lib/rigtune").exists()


def test_the_desktops_files_pass_their_checkers(data_home):
    run(sys.executable, "-m", "rigtune", "desktop")
    assert run("desktop-file-validate", data_home.parent / "applications/rigtune.desktop") == ""
    run(
        "xmllint",
        "--noout",
        "--nonet",
        "--dtdvalid",
        "/usr/share/polkit-1/policyconfig-1.dtd",
        *DEBIAN.glob("*.policy"),
    )
    run("shellcheck", ROOT / "packaging/build-deb", DEBIAN / "rigtune", DEBIAN / "rigtune-helper")
    checked = subprocess.run(
        ["appstreamcli", "validate", "--no-net", *DEBIAN.glob("*.xml")], capture_output=True, text=True
    )
    complaints = [line.split()[-1] for line in checked.stdout.splitlines() if line.startswith(("E:", "W:"))]
    assert "Validation" in checked.stdout and set(complaints) <= {"url-homepage-missing"}  # the project has none
