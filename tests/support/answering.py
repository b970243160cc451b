"""Lets the reference models, which have no tokenizer, answer questions."""

from rigtune.engine.model.file import open_model
from support.models import sentencepiece_vocabulary

BOS = 1
EOS = 2
ENDLESS = {EOS: -1e9}


def with_a_vocabulary(model, tmp_path, name="m.gguf"):
    words = sentencepiece_vocabulary([])
    model.metadata |= {key: value[:256] if isinstance(value, list) else value for key, value in words.items()}
    return open_model(model.write(tmp_path / name))


def run_all(scheduler, questions):
    """Start each question as soon as there is room, and return every step's updates."""
    waiting, generations, steps = list(questions), [], []
    while waiting or scheduler.running:
        while waiting and scheduler.has_room:
            generations.append(scheduler.start(waiting.pop(0)))
        steps.append(scheduler.step())
    return generations, steps
