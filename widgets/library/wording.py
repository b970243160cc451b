"""How an entry's figures are written."""

from rigtune.engine.library.entries import Entry
from rigtune.widgets.charts.canvas import format_speed

GIB = 2**30


def gibibytes(size_bytes: float) -> str:
    """With no unit, as on a bar."""
    return f"{size_bytes / GIB:.0f}" if size_bytes >= 10 * GIB else f"{size_bytes / GIB:.1f}"


def short_size(size_bytes: float) -> str:
    return f"{gibibytes(size_bytes)} GiB" if size_bytes >= GIB else f"{max(1, round(size_bytes / 2**20))} MiB"


def estimated(tokens_per_second: float) -> str:
    """Two digits, which is more than an estimate has."""
    rounded = float(f"{tokens_per_second:.2g}")
    return f"≈ {rounded:,.0f}" if rounded >= 10 else f"≈ {rounded:g}"


def is_short(entry: Entry) -> bool:
    """A model that was measured here has run, whatever the estimate for a longer context says."""
    return entry.fits is False and not entry.measured


def shortfall(entry: Entry) -> str:
    return f"{short_size(entry.prediction.memory.short_bytes)} short" if entry.prediction else "Too large"


def speed(entry: Entry) -> str:
    if not entry.decode_tps:
        return "\N{EN DASH}"
    return format_speed(entry.decode_tps) if entry.measured else estimated(entry.decode_tps)


def spoken(entry: Entry) -> str:
    """All that a row shows, for screen readers and its tooltip."""
    if entry.error:
        return entry.error
    facts = [f"{entry.model} {entry.quant}".strip(), short_size(entry.tensor_bytes or 0)]
    if entry.fits is False:
        facts.append(shortfall(entry))
    if entry.decode_tps and not is_short(entry):
        facts.append(f"{speed(entry)} tokens/s, {'measured' if entry.measured else 'estimated'}")
    if entry.unsupported_reason:
        facts.append("only llama.cpp can run it")
    return "\n".join(filter(None, [", ".join(facts), entry.unavailable, entry.path]))
