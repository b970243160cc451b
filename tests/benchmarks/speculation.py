"""Measures what speculation gains on an edit and on prose, and prints it as Markdown."""

import argparse
import time
from pathlib import Path

from benchmarks.against_peers import spread
from rigtune import Settings
from rigtune.app.cli.prompt_tokens import prompt_tokens
from rigtune.engine.base.events import ignore
from rigtune.engine.generation.answers import Question
from rigtune.engine.generation.sampling import Sampling
from rigtune.engine.generation.scheduler import Scheduler
from rigtune.engine.model.file import open_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.tokenizer import load_tokenizer

TEXTS = {
    "edit": """Fix the spelling of "quantitty" in this code, and keep all the rest. Reply with the whole code.

```python
def total_price(items, tax_rate):
    subtotal = 0
    for item in items:
        if item.quantitty < 0:
            raise ValueError("The quantity of an item cannot be negative")
        subtotal += item.unit_price * item.quantity
    return round(subtotal * (1 + tax_rate), 2)

def print_receipt(items, tax_rate):
    for item in items:
        print(f"{item.name}: {item.quantity} x {item.unit_price}")
    print("Total:", total_price(items, tax_rate))

def cheapest_item(items):
    if not items:
        raise ValueError("An empty order has no cheapest item")
    return min(items, key=lambda item: item.unit_price)
```""",
    "prose": "Write a short story about a lighthouse keeper who finds a message in a bottle.",
}


def one_run(runner, tokenizer, question):
    """The two sides take turns within the answer, so that both meet the same noise."""
    sides = [Scheduler(runner, tokenizer), Scheduler(runner, tokenizer)]
    sides[0].speculator = None
    generations = [side.start(question) for side in sides]
    seconds = [0.0, 0.0]
    while going := [index for index, side in enumerate(sides) if side.running]:
        behind = min(going, key=lambda index: len(generations[index].tokens))
        decodes = generations[behind].has_chosen
        started = time.perf_counter()
        sides[behind].step()
        if decodes:
            seconds[behind] += time.perf_counter() - started
    plain, drafted = generations
    assert plain.tokens == drafted.tokens
    return seconds[0] / seconds[1], drafted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=160)
    parser.add_argument("cases", nargs="*", default=["granite-Q8_0", "smollm2-Q8_0"], metavar="MODEL[+DRAFT]")
    options = parser.parse_args()
    print("| Model | Text | Ratio | Drafted tokens accepted |\n|---|---|---|---|")
    for case in options.cases:
        path, *draft = (options.models / f"{name}.gguf" for name in case.split("+"))
        model = open_model(path)
        tokenizer = load_tokenizer(model)
        settings = Settings(draft=draft[0], parallel=2) if draft else Settings(speculate="lookup", parallel=2)
        with Runner(model, settings) as runner:
            for name, text in TEXTS.items():
                prompt = prompt_tokens(model, tokenizer, text, None, False, runner.context, ignore)
                question = Question(prompt, Sampling(temperature=0), options.tokens)
                ratios, answers = zip(*(one_run(runner, tokenizer, question) for _ in range(options.runs)), strict=True)
                accepted = sum(answer.accepted_tokens for answer in answers)
                drafted = sum(answer.drafted_tokens for answer in answers)
                print(f"| {case} | {name} | {spread(ratios, '.2f')} | {accepted} of {drafted} |", flush=True)


if __name__ == "__main__":
    main()
