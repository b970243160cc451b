"""Made-up rates and headers of large models, for predictions that can be worked out by hand."""

import math

import gguf
import numpy as np

from rigtune.engine.base.events import ignore
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.telemetry.readings import Bandwidth, Cell
from rigtune.engine.telemetry.records import Ceiling, Records
from rigtune.engine.tuning.prediction.rates.known import LayerRates, ProductRates, Rates
from rigtune.engine.tuning.results import Outcome, Trial
from rigtune.engine.tuning.stages import TrialStage
from rigtune.engine.tuning.store.history import History
from rigtune.engine.tuning.store.profile import MachineIdentity, ModelIdentity, Profile


def made_up_rates(topology, local=50e9, remote=20e9, cards=()):
    """Cores so fast that memory sets the pace of decoding, once four of them read each node."""
    nodes = [node.id for node in topology.nodes]
    threads = len(topology.cores)
    total = local * len(nodes)
    matrix = [Cell(reader, holder, local if reader == holder else remote) for reader in nodes for holder in nodes]
    products = ProductRates(
        threads=threads,
        weight_type="Q8_0",
        bytes_per_second=total,
        one_thread_bytes_per_second=local / 2,
        products_per_second=threads * 100e9,
    )
    layer = LayerRates(
        threads=threads,
        batch_seconds=1e-5,
        decode_seconds=1e-6,
        prompt_seconds_per_column=1e-10,
        decode_attention_products_per_second=threads * 50e9,
        prompt_attention_products_per_second=threads * 50e9,
    )
    return Rates(topology, Bandwidth(matrix, total, threads), {"Q8_0": products}, layer, list(cards))


def remember(rates):
    records = Records(rates.topology, ignore)
    for record in (Ceiling(rates.bandwidth), *rates.products.values(), rates.layer):
        records.add(record)


def tuned(model, settings, prompt_tps, decode_tps, topology, verdict="no-difference"):
    trial = Trial(stage=TrialStage.BASELINE, settings=settings).with_runs([prompt_tps], [decode_tps])
    outcome = Outcome(verdict=verdict, baseline=trial, best=trial, workload=Workload())
    identity = ModelIdentity(model.name, model.fingerprint, str(model.paths[0]))
    machine = MachineIdentity("", topology.fingerprint)
    History().adopt(Profile(settings=settings, model=identity, machine=machine, measurements=outcome), "")


def write_header(path, architecture="qwen3moe", *, layers=4, width=1024, experts=16, kind="Q8_0", whole=False, **keys):
    """A file that is cut off after its header, or with `whole`, one whose tensors are a hole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture)
    heads = width // 128
    writer.add_block_count(layers)
    writer.add_context_length(131072)
    writer.add_embedding_length(width)
    writer.add_head_count(heads)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_rms_eps(1e-6)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(max(2, experts // 16))
        writer.add_expert_feed_forward_length(512)
    else:
        writer.add_feed_forward_length(3 * width)
    for key, value in keys.items():
        writer.add_string(f"general.{key}", value)
    block = {"attn_norm": (width,), "ffn_norm": (width,), "attn_q_norm": (128,), "attn_k_norm": (128,)}
    block |= {"attn_q": (width, width), "attn_k": (256, width), "attn_v": (256, width), "attn_output": (width, width)}
    if experts:
        block |= {"ffn_gate_inp": (experts, width), "ffn_down_exps": (experts, width, 512)}
        block |= dict.fromkeys(["ffn_gate_exps", "ffn_up_exps"], (experts, 512, width))
    else:
        block |= {"ffn_gate": (3 * width, width), "ffn_up": (3 * width, width), "ffn_down": (width, 3 * width)}
    shapes = {"token_embd": (4096, width), "output_norm": (width,), "output": (4096, width)}
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    tensor_bytes = 0
    for name, shape in shapes.items():
        tensor_type = gguf.GGMLQuantizationType["F32" if len(shape) == 1 else kind]
        byte_shape = gguf.quant_shape_to_byte_shape(shape, tensor_type)
        writer.add_tensor_info(f"{name}.weight", byte_shape, np.dtype(np.uint8), math.prod(byte_shape), tensor_type)
        tensor_bytes += writer.ggml_pad(math.prod(byte_shape), 32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    if whole:
        with path.open("r+b") as file:
            file.truncate(writer.ggml_pad(path.stat().st_size, 32) + tensor_bytes)
    return path
