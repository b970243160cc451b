"""The device of every tensor, against real builds whose devices are RPC servers on loopback."""

import os
import re
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from rigtune.engine.model.file import open_model
from rigtune.engine.tuning.llama.build import probe
from rigtune.engine.tuning.llama.pasted import read_pasted
from rigtune.engine.tuning.llama.placement.layouts import Layouts
from rigtune.engine.tuning.llama.placement.load_log import Buffers
from rigtune.engine.tuning.llama.placement.memory import GpuMemory
from rigtune.engine.tuning.llama.placement.resolution import Resolver
from rigtune.engine.tuning.llama.running.server import Server
from support.llama import rpc_servers
from support.machines import made_up_machine
from support.models import reference, sentencepiece_vocabulary, write_chat_model

pytestmark = pytest.mark.real_models
MIB = 2**20

# A, B and C are the devices' buffer types, and a, b and c their names.
COMMANDS = [
    ("tiny", "-ngl 99"),
    ("tiny", "-ngl 10"),
    ("tiny", "-ngl 1"),
    ("tiny", "-ngl 26 -ts 3,1,0"),
    ("tiny", "-ngl 99 -ts 0.2/0.45/0.35 --cpu-moe"),
    ("tiny", "-ngl 99 -ts 9,9,9 -ncmoe 11"),
    ("tiny", "-ngl 20 -ts 1,2 -ncmoe 13"),
    ("tiny", "-ngl 99 -ncmoe 5 -dev {b}"),
    ("tiny", "-ngl 99 -ncmoe 7 -dev {c},{a} -ts 2,5"),
    ("tiny", r"-ngl 99 -ot '.ffn_.*_exps.=CPU'"),
    ("tiny", r"-ngl 99 -ot '\.(6|7|8|9|[0-9][0-9]|[0-9][0-9][0-9])\.ffn_(gate|up|down)_exps.=CPU'"),
    ("tiny", r"-ngl 99 -ot 'blk\.(3|4)\.ffn_.*={A}' -ot 'blk\.(5|6)\.ffn_.*={C}' -ot exps=CPU"),
    ("tiny", r"-ngl 99 -ot 'blk.1.ffn={B},blk.2={C},ffn_(up|down)_exps=CPU'"),
    ("tiny", r"-ngl 99 -ot 'blk\.2[0-2]\.ffn_up_exps={A}' --cpu-moe"),
    ("tiny", r"-ngl 99 --cpu-moe -ot 'blk\.2[0-2]\.ffn_up_exps={A}'"),
    ("tiny", r"-ngl 99 -ncmoe 3 -ot 'blk\.[1-5]\.ffn_down={B}' -ncmoe 9"),
    ("tiny", r"-ngl 99 -ot 'blk\.[[:digit:]]{{2}}\.ffn_(?!gate).*exps=CPU,^output\.=CPU,token_embd={C}'"),
    ("tiny", r"-ngl 99 -ot '\Ablk\.1\.=CPU,blk\.\d++\.attn_\k=CPU,\d*+5\.ffn_down=CPU,[^]n_gate_exps=CPU'"),
    ("tiny", r"-ngl 12 -ot '([0-9])\1\.ffn_.*exps={A},shexp=CPU,weight$={B}'"),
    ("granite", r"-ngl 99 -ts 5,3,2 -ncmoe 4 -ot 'token_embd={A}'"),
    ("granite", "-ngl 17 -ts 1,1,2"),
    ("glm4moe", "-ngl 99 -ncmoe 2"),
    ("gpt-oss", "-ngl 99 --cpu-moe"),
    ("llama3", "-ngl 99"),
]
# ik_llama.cpp lacks these flags, or reads these tiny models otherwise. Its -sm none still deals out the norms.
ONLY_LLAMA_CPP = [
    ("tiny", "-ngl all -ts 0,1,1"),
    ("tiny", "-ngl 99 -sm none -mg 1 -ot exps=CPU"),
    ("llama", "-ngl 99 -ncffn 1"),
    ("gemma4", "-ngl 99 -ncmoe 2"),
    ("deepseek2", "-ngl 99 -ot 'ffn_down_(exps|shexp)=CPU'"),
    ("qwen3next", "-ngl 3 -ncmoe 3"),
]
CASES = [("RIGTUNE_RPC_BUILD", *case) for case in COMMANDS + ONLY_LLAMA_CPP]
CASES += [("RIGTUNE_IK_BUILD", *case) for case in COMMANDS]


@pytest.fixture
def model_named(tmp_path, request):
    def model_named(name):
        if name == "granite":
            return request.getfixturevalue("models") / "granite-Q4_K_M.gguf"
        if name == "tiny":
            return write_chat_model(tmp_path / "tiny.gguf", layers=26, experts=8)
        model, _, _ = reference(name)
        vocabulary = sentencepiece_vocabulary([])
        size = len(model.tensors["token_embd.weight"][1])
        model.metadata |= {key: each[:size] if isinstance(each, list) else each for key, each in vocabulary.items()}
        return model.write(tmp_path / f"{name}.gguf")

    return model_named


@pytest.fixture
def pasted_on_rpc(tmp_path, variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set: see docs/development.md")
    folder = Path(os.environ[variable])
    with rpc_servers(folder, tmp_path, 3) as addresses:

        def pasted_on_rpc(path, flags):
            buffers = [f"RPC0[{address}]" for address in addresses]
            names = buffers if variable == "RIGTUNE_IK_BUILD" else ["RPC0", "RPC1", "RPC2"]
            flags = flags.format(**dict(zip("ABCabc", buffers + names, strict=True)))
            text = f"{folder}/llama-server -m {path} --rpc {','.join(addresses)} -c 512 -t 1 --no-warmup {flags}"
            pasted = read_pasted(text, None, made_up_machine())
            return Resolver(pasted.command, probe(pasted.command), open_model(path)), pasted.settings

        yield pasted_on_rpc


def log_of(resolver, settings):
    with closing(Server(resolver.command, resolver.build, resolver.model.paths[0], settings)) as server:
        server.wait_until_ready(time.monotonic() + 300)
        return server.log()


def check_against_the_logs(resolver, settings, log, rpc_logs):
    placement = resolver.place(settings, log)
    ours = defaultdict(set)
    for weight, device in placement.tensors:
        ours[device].add(weight.name)
    gpus = resolver.build.listed_devices
    if not resolver.build.is_ik:  # each RPC server names the tensors that it was sent
        for number, gpu in enumerate(gpus):
            sent = re.findall(r"set_tensor\w*\] tensor: (\S+)", (rpc_logs / f"rpc{number}.log").read_text())
            assert ours[gpu.name] == set(sent) & resolver.model.tensors.keys()
        return
    # ik_llama.cpp names each layer's device and each tensor that a rule moves, and gives the sums.
    moved = dict(re.findall(r"Tensor (\S+) .* overridden to (\S+)", log))
    loaded = {weight.name for weight in resolver.weights.loaded()}
    assert all(name in ours[device] for name, device in moved.items() if name in loaded)
    strays = {w.name for w, device in placement.tensors if w.layer >= 0 and device != placement.layer_devices[w.layer]}
    assert strays <= moved.keys()
    for layer, number in re.findall(r"default device in layer +(\d+) to (\d+)", log):
        assert placement.layer_devices[int(layer)] == resolver.gpus(settings)[int(number)].name
    logged = Buffers.of(log, resolver.build.devices).weight_bytes
    for gpu in resolver.build.devices:
        assert placement.weight_bytes()[gpu.name] == pytest.approx(logged[gpu.name], abs=0.015 * MIB)


@pytest.mark.parametrize(("variable", "name", "flags"), CASES)
def test_every_tensor_is_where_the_build_puts_it(pasted_on_rpc, model_named, tmp_path, name, flags):
    resolver, settings = pasted_on_rpc(model_named(name), flags)
    check_against_the_logs(resolver, settings, log_of(resolver, settings), tmp_path)


@pytest.mark.parametrize("variable", ["RIGTUNE_RPC_BUILD", "RIGTUNE_IK_BUILD"])
@pytest.mark.parametrize("free_mib", [(260, 330, 200), (150, 130, 170), (2000, 300, 300), (90, 80, 110)])
def test_a_layout_of_the_tuners_loads_as_planned_and_fits(pasted_on_rpc, model_named, tmp_path, free_mib):
    real, settings = pasted_on_rpc(model_named("granite"), "-ngl 99 -ot exps=CPU -ub 128")
    gpus = [replace(gpu, free_bytes=mib * MIB) for gpu, mib in zip(real.build.devices, free_mib, strict=True)]
    listed = {gpu.name: gpu for gpu in gpus}
    build = replace(real.build, devices=gpus, listed_devices=[listed.get(d.name, d) for d in real.build.listed_devices])
    memory = GpuMemory(Resolver(real.command, build, real.model))
    layouts = Layouts(memory, [])
    memory.ask(layouts.filled(settings))
    layout = layouts.filled(settings)
    log = log_of(real, layout)
    check_against_the_logs(memory.resolver, layout, log, tmp_path)
    assert memory.resolver.place(layout, log) == memory.placement(layout)
    used = Buffers.of(log, gpus).used_bytes
    assert all(used[gpu.name] <= gpu.free_bytes for gpu in gpus)
