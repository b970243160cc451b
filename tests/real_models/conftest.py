from pathlib import Path

import pytest


def folder_from(config, option):
    if not config.getoption(option):
        pytest.skip(f"{option} is not given: see docs/development.md")
    return Path(config.getoption(option))


@pytest.fixture
def llama_cpp(pytestconfig):
    return folder_from(pytestconfig, "--llama-cpp")


@pytest.fixture
def ik(pytestconfig):
    return folder_from(pytestconfig, "--ik")


@pytest.fixture
def models(pytestconfig):
    return folder_from(pytestconfig, "--models")
