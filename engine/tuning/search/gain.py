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


def unpaired_gain(before_seconds: list[float], after_seconds: list[float]) -> tuple[float, tuple[float, float]]:
    """The same for runs of different days, with Welch's interval."""
    from scipy.special import stdtrit

    before = list(map(math.log, before_seconds))
    after = list(map(math.log, after_seconds))
    mean = statistics.fmean(before) - statistics.fmean(after)
    variances = [(statistics.variance(logs) / len(logs), len(logs) - 1) for logs in (before, after)]
    margin = 0.0
    if total := sum(variance for variance, _ in variances):
        freedom = total**2 / sum(variance**2 / own_freedom for variance, own_freedom in variances)
        margin = stdtrit(freedom, 1 - (1 - CONFIDENCE) / 2) * math.sqrt(total)
    return math.expm1(mean), (math.expm1(mean - margin), math.expm1(mean + margin))
