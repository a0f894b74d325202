"""A quick run of the property test. `python -m tests.property` does the long one."""

import pytest

from .property.case import Options, Verdict, generate, run, shrink
from .property.queries import OPERATORS

SEEDS = range(150)


def test_random_views_equal_their_queries():
    passed = []
    for seed in SEEDS:
        case = generate(seed, Options(batches=8))
        outcome = run(case)
        if outcome.verdict.is_failure:
            case, outcome = shrink(case, outcome)
            pytest.fail(f"seed {seed}: {outcome.verdict.value}: {outcome.detail}\n{case.script()}")
        if outcome.verdict is Verdict.PASSED and outcome.methods:
            passed.append(case)
    assert len(passed) > 0.9 * len(SEEDS)
    assert set().union(*(case.operators for case in passed)) == set(OPERATORS)
    assert any(case.on_read for case in passed)
    assert any(len(case.views) > 1 for case in passed)
    assert any(case.pretended_rows for case in passed)
