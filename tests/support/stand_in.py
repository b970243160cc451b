"""The real server, in this process, over a tiny model that is steered towards the answers of a script."""

import http.client
import json
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
from gguf.constants import TokenType

from rigtune import Settings
from rigtune.engine.generation.generation import Generation
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.serving.access import listen
from rigtune.engine.serving.server import Service
from rigtune.engine.text.tokenizer import load_tokenizer
from support.models import random_model, sentencepiece_vocabulary

KEY = "sesame"
END = 2
CONTROLS = ["<|start|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]
TEMPLATE = (
    "{% if tools %}<|start|>tools: {{ tools | map(attribute='function') | list | tojson }}</s>{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}: "
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}</s>{% endfor %}"
    "<|start|>assistant: {% if enable_thinking is false %}<think></think>{% endif %}"
)


def write_model(path, **metadata):
    """It has a token for each byte, and calls tools as Qwen does."""
    vocabulary = sentencepiece_vocabulary(["▁", *CONTROLS])
    vocabulary["tokenizer.ggml.token_type"][-len(CONTROLS) :] = [TokenType.CONTROL.value] * len(CONTROLS)
    model = random_model(layers=1, vocabulary=len(vocabulary["tokenizer.ggml.tokens"]))
    model.metadata |= vocabulary | {"tokenizer.ggml.add_space_prefix": False, "tokenizer.chat_template": TEMPLATE}
    model.metadata |= {"general.name": "stand-in"} | metadata
    return model.write(path)


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class StandIn:
    """`script` is the answer, or a function from the prompt to it. With None, the random weights speak."""

    def __init__(self, url, tokenizer):
        self.url = url
        self.tokenizer = tokenizer
        self.script = None
        self.prompts = []
        self.questions = []
        self.events = []
        self._wanted_tokens = {}

    def steer(self, generation, logits):
        written = len(generation.tokens) - len(generation.question.prompt)
        if written == 0:
            prompt = b"".join(map(self.tokenizer.spelling_of, generation.question.prompt)).decode(errors="replace")
            self.prompts.append(prompt)
            self.questions.append(generation.question)
            text = self.script(prompt) if callable(self.script) else self.script
            self._wanted_tokens[generation] = None if text is None else self.tokenizer.encode(text, add_bos=False)
        wanted = self._wanted_tokens[generation]
        if wanted is None:
            return logits
        steered = np.array(logits)
        steered[wanted[written] if written < len(wanted) else END] += 100
        return steered

    def send(self, path, body=None, **headers):
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, text, {"x-api-key": KEY} | headers)
        return closing(connection)

    def ask(self, path, body=None, **headers):
        with self.send(path, body, **headers) as connection:
            response = connection.getresponse()
            return response.status, json.loads(response.read())


@contextmanager
def standing_in(path, **settings):
    model = open_model(path)
    listener = listen("127.0.0.1", 0, KEY, allow_unauthenticated=False, behind_proxy=False)
    stand_in = StandIn(listener.url, load_tokenizer(model))
    advance = Generation.advance
    with Runner(model, Settings(threads=1, **settings)) as runner, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Generation, "advance", lambda self, logits: advance(self, stand_in.steer(self, logits)))
        stand_in.service = Service(runner, stand_in.tokenizer, listener, 16, stand_in.events.append)
        thread = threading.Thread(target=stand_in.service.run)
        thread.start()
        try:
            yield stand_in
        finally:
            stand_in.service.server.should_exit = True
            thread.join()
