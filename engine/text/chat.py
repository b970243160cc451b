"""Renders a conversation with the model's own chat template."""

import json
import subprocess
import sys
from typing import Any

from rigtune.engine.base.errors import InputError
from rigtune.engine.model.file import ModelFile
from rigtune.engine.text import template_process
from rigtune.engine.text.tokenizer import Tokenizer

TEMPLATE_KEY = "tokenizer.chat_template"


def render_chat(
    model: ModelFile,
    tokenizer: Tokenizer,
    messages: list[dict[str, Any]],
    options: dict[str, Any] | None = None,
    remedy: str = "Use --raw to send the prompt as it is.",
) -> str:
    """Return the prompt that asks for the assistant's next turn. `options` are more variables, such as `tools`."""
    variables = {
        "tools": None,
        "documents": None,
        **(options or {}),
        "messages": messages,
        "bos_token": tokenizer.piece_of(tokenizer.bos),
        "eos_token": tokenizer.piece_of(tokenizer.eos),
        "add_generation_prompt": True,
    }
    job = json.dumps([model.get(TEMPLATE_KEY, str), variables])
    done = subprocess.run([sys.executable, "-P", template_process.__file__], input=job.encode(), capture_output=True)
    killed = {"error": f"it did not end within {template_process.MAX_CPU_SECONDS} s"}
    answer = killed if done.returncode else json.loads(done.stdout)
    if "error" in answer:
        raise InputError(f"The model's chat template failed: {answer['error']}. {remedy}")
    return str(answer["text"])
