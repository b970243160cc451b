"""The driver is replaced by one that answers from what nvidia-smi printed on real cards, or a made-up one."""

from types import SimpleNamespace
from xml.etree import ElementTree

import pynvml
import pytest

from rigtune.engine.machine.gpus import Gpu
from rigtune.engine.telemetry.sources.nvml import Nvml
from rigtune.engine.telemetry.sources.problem import SourceError
from support.machines import SENSORS, needs_sensors

MADE_UP = """<gpu>
  <product_name>Made-up 3090</product_name>
  <uuid>GPU-made-up</uuid>
  <pci><pci_bus_id>00000000:3B:00.0</pci_bus_id><tx_util>2 KB/s</tx_util><rx_util>5 KB/s</rx_util></pci>
  <fb_memory_usage><used>1 MiB</used><total>4 MiB</total></fb_memory_usage>
  <gpu_power_readings><power_draw>120 W</power_draw></gpu_power_readings>
  <temperature><gpu_temp>61 C</gpu_temp></temperature>
</gpu>"""


def failing(code):
    def call(*arguments):
        raise pynvml.NVMLError(code)

    return call


def replay(monkeypatch, name=None):
    gpu = ElementTree.fromstring(MADE_UP)
    if name:
        gpu = ElementTree.parse(SENSORS / f"nvidia-smi-{name}-v12.xml").find("gpu")

    def number(path):
        text = gpu.findtext(path) or "N/A"
        return failing(pynvml.NVML_ERROR_NOT_SUPPORTED)() if text == "N/A" else float(text.split()[0].rstrip("x"))

    answers = {
        "Count": lambda: 1,
        "HandleByIndex": lambda index: index,
        "Name": lambda _: gpu.findtext("product_name"),
        "UUID": lambda _: gpu.findtext("uuid"),
        "PciInfo": lambda _: SimpleNamespace(busId=gpu.findtext("pci/pci_bus_id")),
        "MemoryInfo": lambda _: SimpleNamespace(
            **{k: 2**20 * number(f"fb_memory_usage/{k}") for k in ("used", "total")}
        ),
        "UtilizationRates": lambda _: SimpleNamespace(gpu=number("utilization/gpu_util")),
        "PowerUsage": lambda _: 1000 * number("gpu_power_readings/power_draw"),
        "Temperature": lambda *_: number("temperature/gpu_temp"),
        "CurrentClocksEventReasons": failing(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND),
        "CurrentClocksThrottleReasons": lambda _: 0x21,
        "CurrPcieLinkGeneration": lambda _: number(".//current_link_gen"),
        "MaxPcieLinkGeneration": lambda _: number(".//max_link_gen"),
        "CurrPcieLinkWidth": lambda _: number(".//current_link_width"),
        "MaxPcieLinkWidth": lambda _: number(".//max_link_width"),
        "PcieThroughput": lambda _, way: number(
            "pci/tx_util" if way == pynvml.NVML_PCIE_UTIL_TX_BYTES else "pci/rx_util"
        ),
    }
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    for call, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{call}", answer)


@needs_sensors
def test_an_idle_card(monkeypatch):
    replay(monkeypatch, "rtx-3090")
    (gpu,) = Nvml().read()
    assert (gpu.name, gpu.bus_id, gpu.memory_total_bytes) == ("NVIDIA GeForce RTX 3090", "0000:00:10.0", 24 * 2**30)
    assert (gpu.load, gpu.link_generation, gpu.link_width, gpu.throttle_reasons) == (0, 1, 16, ["heat"])


@needs_sensors
def test_a_figure_that_a_card_lacks_is_not_zero(monkeypatch):
    replay(monkeypatch, "a100-sxm4")
    (gpu,) = Nvml().read()
    assert gpu.load is None and gpu.watts > 0


def test_units_and_directions(monkeypatch):
    replay(monkeypatch)
    (gpu,) = Nvml().read()
    assert (gpu.bus_id, gpu.watts, gpu.celsius, gpu.load, gpu.lost) == ("0000:3b:00.0", 120, 61, None, False)
    assert (gpu.memory_used_bytes, gpu.sent_bytes_per_second, gpu.received_bytes_per_second) == (2**20, 2048, 5120)


def test_the_one_card_of_a_container_keeps_the_number_that_its_address_gives_it(monkeypatch):
    replay(monkeypatch)
    listed = [Gpu(bus_id, "", 0, None, index=index) for index, bus_id in enumerate(("0000:03:00.0", "0000:3b:00.0"))]
    (gpu,) = Nvml(listed).read()
    assert (gpu.index, gpu.bus_id, gpu.uuid) == (1, "0000:3b:00.0", "GPU-made-up")


def test_a_card_that_falls_off_the_bus_keeps_its_name(monkeypatch):
    replay(monkeypatch)
    (source := Nvml()).read()
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", failing(pynvml.NVML_ERROR_GPU_IS_LOST))
    (gpu,) = source.read()
    assert ("3090" in gpu.name, gpu.celsius, gpu.source) == (True, None, "unavailable: GPU is lost")
    assert gpu.lost


def test_a_driver_updated_while_in_use(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", failing(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH))
    with pytest.raises(SourceError, match="Reboot"):
        Nvml().read()
