import anthropic
import openai
import pytest

from support.stand_in import KEY, standing_in, write_model

FILE_DEFAULTS = {"general.sampling.temp": 0.6, "general.sampling.top_k": 20, "tokenizer.ggml.suppress_tokens": [3]}


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    path = write_model(tmp_path_factory.mktemp("stand-in") / "m.gguf", **FILE_DEFAULTS)
    with standing_in(path, context=1000, parallel=2) as stand_in:
        yield stand_in


@pytest.fixture
def server(running_server):
    running_server.script = None
    running_server.prompts.clear()
    running_server.questions.clear()
    return running_server


@pytest.fixture(scope="module")
def gpt(running_server):
    """It checks every reply against the protocol's types, as does the next."""
    direct = openai.DefaultHttpxClient(trust_env=False)
    url = f"{running_server.url}/v1"
    with openai.OpenAI(
        base_url=url, api_key=KEY, max_retries=0, http_client=direct, _strict_response_validation=True
    ) as client:
        yield client


@pytest.fixture(scope="module")
def claude(running_server):
    direct = anthropic.DefaultHttpxClient(trust_env=False)
    with anthropic.Anthropic(
        base_url=running_server.url, api_key=KEY, max_retries=0, http_client=direct, _strict_response_validation=True
    ) as client:
        yield client
