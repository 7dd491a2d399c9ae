"""Seeded simulations of weeks of traffic, with the test applied every 20 minutes as the worker applies it."""

import itertools
import math
import random

import pytest

from collector.issues.escalation import BASELINE_SECONDS, WINDOWS_SECONDS
from collector.issues.rates import Rate, is_significant_rise

STEP = 1200
STEPS_PER_DAY = 86400 // STEP


def sample_poisson(generator, mean):
    if mean > 50:
        return max(0, round(generator.gauss(mean, math.sqrt(mean))))
    arrivals = itertools.accumulate(generator.expovariate(1) for _ in itertools.count())
    return sum(1 for _ in itertools.takewhile(lambda arrival: arrival < mean, arrivals))


def find_first_alert(seed, sessions_per_hour, get_share, days, traffic_swing=0.0):
    """Returns the day of the first alert, or None. `get_share` takes the time in days."""
    generator, affected, total = random.Random(seed), [0], [0]
    for step in range(1, days * STEPS_PER_DAY):
        day = step / STEPS_PER_DAY
        mean = sessions_per_hour * STEP / 3600 * (1 + traffic_swing * math.sin(2 * math.pi * day))
        faulty, healthy = (sample_poisson(generator, mean * part) for part in (get_share(day), 1 - get_share(day)))
        affected.append(affected[-1] + faulty)
        total.append(total[-1] + faulty + healthy)
        for window in WINDOWS_SECONDS:
            middle = max(0, step - window // STEP)
            start = max(0, middle - BASELINE_SECONDS // STEP)
            recent = Rate(affected[step] - affected[middle], total[step] - total[middle])
            if is_significant_rise(recent, Rate(affected[middle] - affected[start], total[middle] - total[start])):
                return day
    return None


@pytest.mark.parametrize("traffic_swing", [0, 0.95])
@pytest.mark.parametrize("sessions_per_hour", [2, 60, 20_000])
def test_steady_noise_never_alerts(sessions_per_hour, traffic_swing):
    for seed, share in enumerate([0.0005, 0.02, 0.1, 0.3]):
        assert find_first_alert(seed, sessions_per_hour, lambda _, share=share: share, 28, traffic_swing) is None


def test_share_that_varies_with_the_time_of_day_never_alerts():
    assert find_first_alert(0, 20_000, lambda day: 0.05 * (1 + 0.7 * math.cos(2 * math.pi * day)), 28, 0.8) is None


@pytest.mark.parametrize(
    ("sessions_per_hour", "before", "after", "max_hours"),
    [(20_000, 0.02, 0.1, 1), (200, 0.02, 0.3, 1), (200, 0, 0.02, 8), (20, 0.02, 0.3, 12), (2, 0.02, 0.6, 24)],
)
def test_wave_alerts(sessions_per_hour, before, after, max_hours):
    for seed in range(3):
        day = find_first_alert(seed, sessions_per_hour, lambda day: after if day > 8 else before, 10)
        assert 8 < day <= 8 + max_hours / 24
