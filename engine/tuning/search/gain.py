"""The gain of one set of runs over another, with an interval."""

import math
import statistics

CONFIDENCE = 0.95


def paired_gain(
    baseline_seconds: list[float], challenger_seconds: list[float], challenger_count: int = 1
) -> tuple[float, tuple[float, float]]:
    """Return the mean speed-up less one, and Student's interval for it. Pairing neighbours in time cancels drift."""
    from scipy.special import stdtrit  # slow to import, and most commands never get here

    logs = [math.log(base / other) for base, other in zip(baseline_seconds, challenger_seconds, strict=True)]
    mean = statistics.fmean(logs)
    # The best of several challengers has had several chances, so each gets a share of the doubt.
    quantile = 1 - (1 - CONFIDENCE) / 2 / challenger_count
    standard_error = statistics.stdev(logs) / math.sqrt(len(logs))
    margin = stdtrit(len(logs) - 1, quantile) * standard_error
    return math.expm1(mean), (math.expm1(mean - margin), math.expm1(mean + margin))
