import pytest

from rigtune.engine.kernels.codegen import prefetch


@pytest.mark.parametrize("paced", [False, True])
@pytest.mark.parametrize("size_bytes", [32, 224, 576, 1024])
def test_each_line_is_asked_for_once_and_in_order(monkeypatch, paced, size_bytes):
    asked = []
    monkeypatch.setattr(prefetch, "STYLE", prefetch.Style({1: 1536}, paced))
    monkeypatch.setattr(prefetch, "constant", lambda near, kind, number: number)
    monkeypatch.setattr(prefetch, "call", lambda name, result, address, *hints: asked.append((turn, address)))
    for turn in range(8):
        prefetch.prefetch_ahead(0, size_bytes, turn, 8)

    turns, addresses = zip(*asked, strict=True)
    assert list(addresses) == list(range(1536, 1536 + size_bytes, 64))
    assert len(set(turns)) == (min(8, len(addresses)) if paced else 1)
