import pytest
from msgspec.structs import replace

from rigtune.engine.base.events import ExpertRates, GpuHolding, GpuWork
from rigtune.engine.machine.gpus import Gpu
from rigtune.engine.machine.memory.dimms import Dimm
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis, Finding
from rigtune.engine.telemetry.monitor.interpretation import limits_of
from rigtune.engine.telemetry.overview.advice import advice_of
from rigtune.engine.telemetry.overview.details import details_of
from rigtune.engine.telemetry.overview.key_figures import key_figures
from rigtune.engine.telemetry.overview.modules import channels_of, short_name
from rigtune.engine.telemetry.overview.scene import Flow, MemoryUse, Scene
from rigtune.engine.telemetry.overview.verdict import verdict_of
from rigtune.engine.telemetry.readings import (
    Bandwidth,
    Cell,
    CoreReading,
    DimmReading,
    GpuReading,
    MachineSample,
    ProcessReading,
    TokenRates,
    Traffic,
)
from support.machines import made_up_machine

GIB = 2**30
MACHINE = made_up_machine()


def scene_of(machine=MACHINE, diagnosis=None, **readings):
    """All cores are busy, and each node's ceiling is 50 GB/s."""
    bandwidth = Bandwidth([Cell(node.id, node.id, 50e9) for node in machine.nodes], 50e9 * len(machine.nodes), 8)
    cores = [CoreReading(core.cpus, core.node, 1.0, 1.0) for core in machine.cores]
    sample = MachineSample(0, **{"cores": cores} | readings)
    return Scene(machine, sample, limits_of(machine, bandwidth, None), diagnosis=diagnosis)


def traffic(*gbps, scope="node", source="measured: resctrl"):
    return [Traffic(scope, number, rate * 1e9, source) for number, rate in enumerate(gbps)]


@pytest.mark.parametrize(
    ("readings", "sentence"),
    [
        ({"bandwidth": traffic(45, 44)}, "Memory bandwidth is the limit: it runs at 89% of its ceiling."),
        ({"bandwidth": traffic(5, 45)}, "is the limit, while other memory has room."),
        ({"bandwidth": traffic(5, 45), "weight_bytes": {0: GIB, 1: 9 * GIB}}, "90% of the weights, so node 0 waits."),
        ({"bandwidth": traffic(10, 10)}, "The cores or the socket link are the likely limit."),
        ({"bandwidth": traffic(10, 10), "tokens": TokenRates(99, 0, "")}, "the limit while a prompt is read."),
        ({"tokens": TokenRates(0, 9, "")}, "Memory is the likely limit, but its traffic cannot be read here."),
        (
            {"process": ProcessReading(1, "server", 8, 400e6)},
            "The disk is the limit: the process keeps reading from it.",
        ),
        ({"gpu_work": GpuWork(0.9, 0.8)}, "The GPU is the limit: it is busy most of the time."),
        ({"workload_cpus": 0}, "Memory sets the limit of this machine: it reads 100.0 GB/s."),
    ],
)
def test_the_sentence_names_the_limit(readings, sentence):
    assert verdict_of(scene_of(**readings)).sentence.endswith(sentence)


def test_what_tuning_could_reach_is_an_estimate_from_the_ceiling():
    assert "≈ 20 tokens/s" in verdict_of(scene_of(bandwidth=traffic(45, 5), tokens=TokenRates(0, 10, ""))).detail
    assert "≈ 25 tokens/s at most" in verdict_of(scene_of(workload_cpus=0), token_bytes=4 * 10**9).detail


def test_traffic_is_summed_for_a_socket_and_never_made_up_for_a_node():
    machine = made_up_machine(nodes_per_socket=2)
    by_node = scene_of(machine, bandwidth=traffic(10, 20, 5, source="estimated: bytes"))
    assert by_node.memory_flow("socket 0") == Flow(30e9, 100e9, True) and by_node.memory_flow("node 2").text == "≈ 5.0"
    by_socket = scene_of(machine, bandwidth=traffic(30, scope="socket"))
    assert by_socket.memory_flow("node 0") == Flow(None, 50e9) and by_socket.memory_flow("socket 1").share is None


def test_a_mapped_model_is_not_counted_as_free_memory():
    process = ProcessReading(1, "llama-server", 8, 0, {0: 2 * GIB}, {0: 40 * GIB})
    scene = scene_of(process=process, free_bytes={0: 57 * GIB})
    assert scene.memory_use(MACHINE.nodes[0]) == MemoryUse(64 * GIB, 42 * GIB, 5 * GIB)
    assert scene.memory_use(MACHINE.nodes[1]).other_bytes is None


def test_a_card_is_matched_by_its_address_and_has_the_hit_rate_of_its_own_layers():
    gpus = [Gpu("0000:03:00.0", "A", 0, None, index=0), Gpu("0000:83:00.0", "B", 1, None, index=1)]
    scene = scene_of(
        replace(MACHINE, gpus=gpus),
        gpus=[GpuReading(0, "0000:83:00.0", "B", load=0.5, uuid="GPU-b")],
        experts=ExpertRates(0.5, {0: 0.2, 1: 0.6, 2: 0.8}, 1, None, ""),
        gpu_work=GpuWork(0.4, 0.1, 2e9, [GpuHolding("0000:83:00.0", (1, 2), cache_bytes=GIB)]),
    )
    (unread,), (read,) = scene.cards_of(0), scene.cards_of(1)
    assert (unread.reading, unread.hit_rate) == (None, None) and read.hit_rate == pytest.approx(0.7)
    assert "GPU-b" in details_of(scene, read.place).facts
    assert key_figures(scene)[-1][:3] == ("GPU busy, CPU waits 10%", "40", "%")


@pytest.mark.parametrize("label", ["P1_DIMMA1", "P1-DIMMA1 Temp", "CPU1_DIMM_A1", "DIMMA1 Temp", "DIMM_A1"])
def test_a_module_goes_by_the_name_on_the_board(label):
    assert short_name(label) == "A1"


def test_sensors_find_their_slots_or_else_stand_for_the_modules():
    slots = [Dimm(f"DIMM_{name}", GIB, "DDR4", socket, name[0]) for socket, name in ((0, "A1"), (0, "A2"), (1, "E1"))]
    machine = replace(MACHINE, dimms=slots)
    matched = scene_of(machine, dimms=[DimmReading("DIMMA2 Temp", 50), DimmReading("DIMME1 Temp", 60)])
    assert [[module.sensor and module.sensor.celsius for module in channel] for channel in channels_of(matched, 0)] == [
        [None, 50]
    ]
    unmatched = scene_of(machine, dimms=[DimmReading("jc42 0x18", 50, 0), DimmReading("jc42 0x1a", 60)])
    assert [channel[0].label for socket in (0, 1, None) for channel in channels_of(unmatched, socket)] == [
        "jc42 0x18",
        "DIMM_E1",
        "jc42 0x1a",
    ]


def test_the_doctors_reading_of_heat_gives_way_to_the_live_one():
    diagnosis = Diagnosis([Finding("hot-dimms", "high", "It is hot.", "Cool it.")], [], [])
    assert advice_of(scene_of(diagnosis=diagnosis, dimms=[DimmReading("A1", 40, 0)])) == []
    (advice,) = advice_of(scene_of(diagnosis=diagnosis, dimms=[DimmReading("A1", 70, 0)]))
    assert (advice.title, advice.place, advice.step) == ("DIMM A1 is hot", "dimm A1", "soak")


def test_weights_on_the_only_working_node_do_not_lean():
    cores = [CoreReading(core.cpus, core.node, float(core.node == 0), 1.0) for core in MACHINE.cores]
    assert advice_of(scene_of(cores=cores, weight_bytes={0: GIB})) == []
    assert [advice.id for advice in advice_of(scene_of(weight_bytes={0: GIB}))] == ["leaning"]


def test_a_machine_with_no_sensor_and_no_model_still_has_four_figures_and_no_zero():
    figures = key_figures(scene_of(free_bytes={0: GIB}))
    assert [(figure.caption, figure.value) for figure in figures] == [
        ("Decode", ""),
        ("Memory ceiling", "100.0"),
        ("CPU load", "100"),
        ("Free memory", "1.00"),
    ]
