import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.issues.association import AssociationTest, Candidate, compute_log_p_value
from testkit.planted_causes import CAUSES, run_trial


@given(st.tuples(*[st.integers(0, 60)] * 4))
def test_p_value_is_the_hypergeometric_tail(cells):
    exposed_cases, exposed_controls, other_cases, _ = cells
    exposed, cases, total = exposed_cases + exposed_controls, exposed_cases + other_cases, sum(cells)
    tail = sum(math.comb(cases, k) * math.comb(total - cases, exposed - k) for k in range(exposed_cases, exposed + 1))
    expected = Fraction(tail, math.comb(total, exposed)) if exposed_cases * total > exposed * cases else 1
    assert math.exp(compute_log_p_value(exposed_cases, exposed, cases, total)) == pytest.approx(float(expected))


@pytest.mark.parametrize("cause", CAUSES)
def test_planted_cause_is_the_only_suspect_among_decoys(cause):
    assert run_trial(0, cause).suspects == [cause]


@pytest.mark.parametrize("seed", range(3))
def test_constant_rate_and_outage_have_no_suspect(seed):
    assert run_trial(seed, None, rate=0.1).suspects == run_trial(seed, "outage", rate=0.6).suspects == []


def test_two_independent_causes_are_both_listed():
    def select_sessions(predicate):
        return sum(1 << index for index in range(600) if predicate(index))

    everyone, first, second = (select_sessions(lambda index, size=size: index % size == 0) for size in (1, 5, 7))
    cases = (first | second) & select_sessions(lambda index: index % 2)
    candidates = [Candidate(name, name, name, group, everyone) for name, group in (("b", second), ("a", first))]
    suspects = AssociationTest(cases, everyone, range(600)).select_suspects(candidates)
    assert [suspect.label for suspect in suspects] == ["a", "b"]
