"""Round trips through each family's own template, from llama.cpp's collection."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from rigtune.engine.model.file import open_model
from rigtune.engine.text.chat import TEMPLATE_KEY, ChatTemplate
from rigtune.engine.text.formats import format_of
from rigtune.engine.text.template_sandbox import Sandbox
from rigtune.engine.text.tokenizer import load_tokenizer
from support.formats import SCHEMAS, TOOLS, accepts, read_however_cut
from support.models import Model, sentencepiece_vocabulary


@dataclass(frozen=True)
class Family:
    template: str
    format: str
    reasons: bool = False  # whether the template prints the reasoning of a turn with calls
    several: bool = True  # whether it prints more than one call in a turn


FAMILIES = [
    Family("Qwen-Qwen2.5-7B-Instruct", "QwenJson"),
    Family("Qwen-Qwen3-0.6B", "QwenJson", reasons=True),
    Family("Qwen3-Coder", "QwenXml"),
    Family("Qwen3.5-4B", "QwenXml", reasons=True),
    Family("openai-gpt-oss-120b", "GptOss", reasons=True, several=False),
    Family("GLM-4.6", "Glm", reasons=True),
    Family("GLM-4.7-Flash", "Glm", reasons=True),
    Family("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "DeepSeekR1"),
    Family("deepseek-ai-DeepSeek-V3.1", "DeepSeekV31"),
    Family("deepseek-ai-DeepSeek-V3.2", "DeepSeekV32", reasons=True),
    Family("moonshotai-Kimi-K2", "Kimi"),
    Family("Kimi-K2-Instruct", "Kimi"),
    Family("Kimi-K2-Thinking", "Kimi", reasons=True),
    Family("MiniMax-M2", "MiniMax", reasons=True),
    Family("google-gemma-4-31B-it", "Gemma", reasons=True),
    Family("meta-llama-Llama-3.1-8B-Instruct", "Llama", several=False),
    Family("meta-llama-Llama-3.2-3B-Instruct", "Llama", several=False),
    Family("meta-llama-Llama-3.3-70B-Instruct", "Llama", several=False),
    Family("mistralai-Mistral-Nemo-Instruct-2407", "MistralList"),
    Family("Mistral-Small-3.2-24B-Instruct-2506", "Mistral"),
    Family("unsloth-mistral-Devstral-Small-2507", "Mistral"),
    Family("mistralai-Ministral-3-14B-Reasoning-2512", "Mistral", reasons=True),
    Family("ibm-granite-granite-3.3-2B-Instruct", "Granite"),
    Family("ibm-granite-granite-4.0", "QwenJson"),
]
TURN_END = re.compile(
    r"</s>|<\|im_end\|>|<\|call\|>|<\|eot_id\|>|<\|end_of_text\|>|<｜end▁of▁sentence｜>|\[e~\[|<\|tool_response>|\Z"
)
QUESTION = {"role": "user", "content": "What now?"}
THOUGHT = "Köln is <far> away.\n\nLook it up."
CODE = 'if a < b:\n    print("é\\n", {1: [2]})  # 日本'
CALLS = [
    ("look", {"city": "12", "days": 12, "hot": True, "unit": "C"}),
    ("look_up.v2-b", {"edits": [{"line": 1.5, "with": None}, {"line": 2, "with": "a,b:c"}], "text": CODE}),
    ("now", {}),
]


@pytest.fixture(scope="module")
def templates(pytestconfig):
    source = pytestconfig.getoption("--llama-cpp") or os.environ.get("RIGTUNE_LLAMA_CPP")
    if not source:
        pytest.skip("neither --llama-cpp nor RIGTUNE_LLAMA_CPP is given: see docs/development.md")
    return Path(source, "models/templates")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return open_model(Model("llama", sentencepiece_vocabulary("a")).write(tmp_path_factory.mktemp("v") / "v.gguf"))


@pytest.fixture(scope="module")
def sandbox():
    sandbox = Sandbox()
    yield sandbox
    sandbox.close()


@pytest.fixture(params=FAMILIES, ids=lambda family: family.template)
def family(request):
    return request.param


@pytest.fixture
def template(templates, family, model):
    path = templates / f"{family.template}.jinja"
    if not path.exists():
        pytest.skip(f"this copy of llama.cpp has no {path.name}")
    model.metadata[TEMPLATE_KEY] = path.read_text()
    return ChatTemplate(model, load_tokenizer(model))


def turn_of(calls, first_id=0, **fields):
    """An assistant's message as a client sends it back, and the results."""
    ids = [f"call_{first_id + number:024}" for number in range(len(calls))]
    tool_calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id_, (name, arguments) in zip(ids, calls, strict=True)
    ]
    results = [{"role": "tool", "tool_call_id": id_, "content": f"Result {int(id_[5:])}."} for id_ in ids]
    return {"role": "assistant", "content": "", "tool_calls": tool_calls, **fields}, results


def answer_by_the_template(sandbox, template, family, calls):
    """Return the prompt, and what the template says that a model writes after it."""
    message, _ = turn_of(calls, reasoning_content=THOUGHT if family.reasons else "")
    if family.format.startswith("DeepSeek"):  # their calls are shaped into content, and the template is to write them
        messages = [QUESTION, message | {"content": None}]
    else:
        messages = template.format.shape([dict(QUESTION), message], TOOLS)
    variables = {"tools": TOOLS, "bos_token": "<s>", "eos_token": "</s>"}
    variables |= template.format.switches(family.reasons, None)
    prompt = sandbox.render(template.source, variables | {"messages": [QUESTION], "add_generation_prompt": True})
    whole = sandbox.render(template.source, variables | {"messages": messages, "add_generation_prompt": False})
    start = prompt.removesuffix("<think>\n</think>")  # R1's template drops it from past turns
    assert whole.startswith(start)
    return prompt, TURN_END.split(whole.removeprefix(start))[0]


def test_calls_are_read_back_and_can_be_forced(sandbox, template, family):
    assert type(template.format).__name__ == family.format
    for calls in [[call] for call in CALLS] + ([CALLS] if family.several else []):
        prompt, answer = answer_by_the_template(sandbox, template, family, calls)
        assert read_however_cut(template.format, prompt, answer) == (THOUGHT if family.reasons else "", "", calls)

        assert accepts(template.format.grammar(prompt, SCHEMAS), answer)
        assert accepts(template.format.grammar(prompt, SCHEMAS, several=False), answer) == (len(calls) == 1)
        others = {name: schema for name, schema in SCHEMAS.items() if name != calls[0][0]}
        assert not accepts(template.format.grammar(prompt, others), answer)


@pytest.mark.parametrize(
    "arguments", [{"days": 1}, {"city": "a", "days": 1.5}, {"city": "a", "unit": "K"}], ids=["missing", "type", "enum"]
)
def test_a_forced_call_obeys_its_schema(sandbox, template, family, arguments):
    prompt, answer = answer_by_the_template(sandbox, template, family, [("look", arguments)])
    assert not accepts(template.format.grammar(prompt, SCHEMAS), answer)


def test_the_second_turn_holds_the_answer_as_it_was_written(sandbox, template, family):
    """So the model sees what it said, and the cache still serves."""
    calls = CALLS if family.several else CALLS[:1]
    prompt, answer = answer_by_the_template(sandbox, template, family, calls)
    reasoning, content, read_calls = read_however_cut(template.format, prompt, answer)
    message, results = turn_of(read_calls, reasoning_content=reasoning, content=content)
    second = template.render([QUESTION, message, *results], TOOLS, thinking=family.reasons)
    assert answer in second
    assert all(result["content"] in second.partition(answer)[2] for result in results)


def test_nothing_of_an_agents_conversation_is_refused_or_lost(template):
    first, first_results = turn_of([("look", '{"city": "Oslo"}'), ("look", '{"city": "Rome"}')], content="Wait.")
    second, second_results = turn_of([("look", '{"city": "Bern')], first_id=2, reasoning_content="Hm.", content="So.")
    messages = [
        {"role": "system", "content": "Rule one."},
        {"role": "developer", "content": "Rule two."},
        {"role": "user", "content": "Some context."},
        QUESTION,
        first,
        *reversed(first_results),
        {"role": "user", "content": "Stop that."},
        second,
        *second_results,
        {"role": "developer", "content": "Rule three."},
    ]
    prompt = template.render(messages, TOOLS)
    for text in ("Rule one.", "Rule two.", "Rule three.", "Some context.", "Stop that.", "Bern", "look_up.v2-b"):
        assert text in prompt
    assert prompt.index("Oslo") < prompt.index("Result 0.") < prompt.index("Result 1.") < prompt.index("Result 2.")
    assert prompt.index("Rome") < prompt.index("Result 1.")


def test_without_thinking_the_answer_starts_at_once(template, family):
    prompt = template.render([QUESTION], thinking=False)
    header = "<|channel|>final<|message|>" if family.format == "GptOss" else ""
    assert read_however_cut(template.format, prompt, header + "Yes") == ("", "Yes", [])
    grammar = template.format.grammar(prompt, schema={"type": "integer"})
    assert accepts(grammar, header + "12")
    assert not accepts(grammar, header + "Yes")


def test_a_prefill_is_continued_as_content(template):
    prompt = template.render([QUESTION], thinking=True, prefill="It is")
    assert prompt.endswith("It is")
    assert read_however_cut(template.format, prompt, " late.") == ("", " late.", [])


@pytest.mark.parametrize("name", ["MiniMax-M1", "LFM2-8B-A1B", "microsoft-Phi-3.5-mini-instruct"])
def test_another_familys_calls_are_not_claimed(templates, name):
    path = templates / f"{name}.jinja"
    if not path.exists():
        pytest.skip(f"this copy of llama.cpp has no {path.name}")
    assert not format_of(path.read_text()).calls_tools
