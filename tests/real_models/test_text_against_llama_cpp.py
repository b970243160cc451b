"""Tokenizers and chat templates."""

import json
import re
import subprocess

import pytest

from rigtune.engine.model.file import open_model
from rigtune.engine.model.header import Array
from rigtune.engine.text.chat import TEMPLATE_KEY, ChatTemplate
from rigtune.engine.text.tokenizer import load_tokenizer
from support import pre_tokenizers
from support.commands import free_port
from support.llama import REAL_SERVER, asking, needs_real_server
from support.models import Model

pytestmark = pytest.mark.real_models
VOCABULARIES = "llama-spm llama-bpe phi-3 qwen2 qwen35 gemma-4 gpt-2 refact starcoder command-r mpt deepseek-coder"
TEMPLATES = "Qwen-Qwen3-0.6B Qwen3-Coder Qwen3.5-4B openai-gpt-oss-120b deepseek-ai-DeepSeek-V3.1 GLM-4.6 MiniMax-M2"
ONLY_IN_ENCODERS = {"mmbert", "whitespace"}  # pre-tokenizers of models that write no text
TURNS = [("system", "Be brief."), ("user", "Weather in Köln?"), ("assistant", "Where?"), ("user", "<There>")]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"type": "function", "function": {"name": "look", "description": "Looks.", "parameters": CITY}}
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": '{"city": "Köln"}'}}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "Rain"}
TOOL_TURNS = [
    [{"role": "assistant", "tool_calls": [CALL]}, RESULT],
    [{"role": "assistant", "content": "", "reasoning_content": "I must look.", "tool_calls": [CALL]}, RESULT],
    [{"role": "assistant", "content": None, "reasoning_content": "I must look.", "tool_calls": [CALL]}, RESULT] * 2,
]


def samples_of(path):
    end = "\n__ggml_vocab_test__\n"
    return path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(end).split(end)


def tokens_of(llama_cpp, model, text):
    command = [llama_cpp / "build/bin/llama-tokenize", "-m", model, "-f", text, "--ids", "--no-escape", "--log-disable"]
    return json.loads(subprocess.check_output(command))


@pytest.mark.parametrize("name", [*VOCABULARIES.split(), "deepseek-llm", "falcon"])
def test_token_ids_on_llama_cpps_test_vocabularies(llama_cpp, name):
    path = llama_cpp / "models" / f"ggml-vocab-{name}.gguf"
    expected = [[*map(int, line.split())] for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    tokenizer = load_tokenizer(open_model(path))
    assert len(expected) > 40 and [tokenizer.encode(text, add_bos=False) for text in samples_of(path)] == expected


@pytest.mark.parametrize("family", ["gpt-4o", "minimax-m2", "glm4", "deepseek-v3", "kimi-k2", "youtu", "seed-coder"])
def test_families_with_no_test_vocabulary_on_a_borrowed_one(llama_cpp, family, tmp_path):
    lender = llama_cpp / "models" / "ggml-vocab-llama-bpe.gguf"
    metadata = {k: v.read() if isinstance(v, Array) else v for k, v in open_model(lender).metadata.items()}
    del metadata["general.architecture"]
    path = Model("llama", metadata | {"tokenizer.ggml.pre": family}).write(tmp_path / "v.gguf")
    text = "\n".join(samples_of(lender)) + (llama_cpp / "README.md").read_text()
    (tmp_path / "text").write_bytes(text.encode())
    assert load_tokenizer(open_model(path)).encode(text) == tokens_of(llama_cpp, path, tmp_path / "text")


def test_the_recording_has_llama_cpps_tokens_for_each_of_its_pre_tokenizers(llama_cpp, tmp_path):
    """Writes the recording, if it is missing."""
    families = set(re.findall(r'tokenizer_pre == "([^"]+)"', (llama_cpp / "src/llama-vocab.cpp").read_text()))
    (tmp_path / "text").write_bytes(pre_tokenizers.TEXT.encode())
    checksums = {}
    for family in sorted(families - ONLY_IN_ENCODERS):
        path = Model("llama", pre_tokenizers.vocabulary_of(family)).write(tmp_path / "v.gguf")
        checksums[family] = pre_tokenizers.checksum(tokens_of(llama_cpp, path, tmp_path / "text"))
    if not pre_tokenizers.RECORDING.exists():
        pre_tokenizers.RECORDING.write_text(json.dumps(checksums, indent=1) + "\n")
    assert json.loads(pre_tokenizers.RECORDING.read_text()) == checksums


@pytest.mark.parametrize("name", ["granite-Q4_K_M", "smollm2-Q8_0"])
def test_token_ids_of_a_long_text(llama_cpp, models, name):
    text = llama_cpp / "README.md"
    path = models / f"{name}.gguf"
    assert load_tokenizer(open_model(path)).encode(text.read_text()) == tokens_of(llama_cpp, path, text)


@needs_real_server
@pytest.mark.parametrize("name", [*TEMPLATES.split(), "google-gemma-4-31B-it"])
def test_a_chat_becomes_the_same_prompt(llama_cpp, models, name):
    template = llama_cpp / f"models/templates/{name}.jinja"
    path = models / "smollm2-Q8_0.gguf"
    port = free_port()
    model = open_model(path)
    model.metadata[TEMPLATE_KEY] = template.read_text()
    chat_template = ChatTemplate(model, load_tokenizer(model))
    messages = [{"role": role, "content": content} for role, content in TURNS]
    bodies = [{"messages": messages}]
    lists_tools = "tools" in chat_template.source  # where it does not, Rigtune describes them and llama.cpp does not
    if chat_template.format.calls_tools and lists_tools:
        bodies += [{"messages": messages + turns, "tools": [TOOL]} for turns in TOOL_TURNS]
    with asking(
        [REAL_SERVER, "-m", path, "--jinja", "--chat-template-file", template, "--port", str(port)], port
    ) as ask:
        for body in ({"chat_template_kwargs": {"enable_thinking": True, "thinking": True}} | body for body in bodies):
            ours = chat_template.render(body["messages"], body.get("tools", []), thinking=True)
            assert ours == ask("/apply-template", **body)["prompt"]
