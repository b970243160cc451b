"""The estimate of each layer's VRAM, against what real servers allocated."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rigtune.engine.model.file import open_model
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.placement import formula
from rigtune.engine.tuning.llama.placement.resolution import Resolver
from rigtune.engine.tuning.llama.settings import LlamaSettings
from support import full_size
from support.llama_rigs import space_of
from support.models import DATA, reference
from support.variants import VARIANTS

MIB = 2**20
LOGGED = [line.split(" | ") for line in (DATA / "llama" / "kv-sizes.txt").read_text().splitlines() if line[0] != "#"]
TUNED = {"-c": "context", "-ub": "micro_batch", "-fa": "flash_attention"}


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def model_of(name):
        if not (folder / name).exists():
            if name in VARIANTS:
                model = VARIANTS[name]()[0]
            else:
                model = getattr(full_size, name)() if hasattr(full_size, name) else reference(name)[0]
            for key, (kind, data) in model.tensors.items():
                if key.startswith("blk."):  # their sizes do not matter here
                    model.tensors[key] = (kind, data[:1])
            model.write(folder / name)
        return open_model(folder / name)

    return model_of


def resolved(model, flags, build_flags=("--swa-full",)):
    options = [option.split() for option in re.split(r" (?=-)", flags)]
    settings = LlamaSettings(**{TUNED[option[0]]: option[1] for option in options if option[0] in TUNED})
    command = LlamaCommand(program="llama-server", options=[option for option in options if option[0] not in TUNED])
    return Resolver(command, SimpleNamespace(flags=build_flags), model), settings


def cache_mib(model, flags, **more):
    return sum(formula.cache_bytes(*resolved(model, flags, **more))) / MIB


@pytest.mark.parametrize(("name", "flags", "sizes"), LOGGED)
def test_the_cache_is_as_large_as_the_server_says(model_of, name, flags, sizes):
    assert cache_mib(model_of(name), flags) == pytest.approx(sum(map(float, sizes.split())), abs=0.015)


def test_a_build_without_a_window_cache_keeps_the_whole_context(model_of):
    assert cache_mib(model_of("gpt-oss"), "-c 32768", build_flags=()) == 32
    assert cache_mib(model_of("gpt-oss"), "-c 32768 --swa-compress", build_flags=()) < 17


def test_a_stated_window_counts_only_where_llama_cpp_uses_it(model_of):
    model = model_of("qwen2")
    windowed = replace(model, metadata=model.metadata | {"qwen2.attention.sliding_window": 16})
    assert cache_mib(windowed, "-c 32768") == 24


def test_a_cache_that_is_kept_in_host_memory_takes_nothing_of_a_gpu(model_of):
    assert cache_mib(model_of("llama"), "-c 32768 --no-kv-offload") == 0


def test_logits_lie_with_the_output_and_have_the_rows_that_the_server_keeps():
    space = space_of((9000, 9000), micro_batch=2048)
    arguments = (space.memory.resolver, space.start, space.memory.placement(space.start))
    spared = formula.used_bytes(*arguments, logit_rows=None) - formula.used_bytes(*arguments, logit_rows=4)
    assert spared == {"CUDA1": (2048 - 4) * 2**17 * 4}


@pytest.mark.parametrize(
    ("name", "flags", "logged_mib"), [("llama", "-c 32768", 35.27), ("gemma4_26b", "-c 16384 -np 1 -fa off", 324.52)]
)
def test_the_compute_buffer_is_near_the_servers(model_of, name, flags, logged_mib):
    resolver, settings = resolved(model_of(name), flags)
    compute_bytes = formula.compute_bytes(resolver.model, resolver.cache_options(settings))
    assert compute_bytes / MIB == pytest.approx(logged_mib, rel=0.3)
