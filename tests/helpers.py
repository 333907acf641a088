"""Simulated tables of runs, and other things that many tests need."""

import json

import numpy as np
import pandas as pd


def arm(name, cases, repeats=1, *, passed=True, cost=0.01, **columns):
    """One arm's runs. A value may be a function of the case and the repeat, both from 0."""
    values = {"passed": passed, "cost": cost, **columns}
    return pd.DataFrame(
        {"case": f"c{case:04}", "arm": name, "repeat": repeat + 1}
        | {key: value(case, repeat) if callable(value) else value for key, value in values.items()}
        for case in range(cases)
        for repeat in range(repeats(case) if callable(repeats) else repeats)
    )


def joined(*arms):
    return pd.concat(arms, ignore_index=True)


def noisy(seed=0, cases=40, repeats=3, saving=0.3, rate=0.97):
    """Two arms that pass equally often, over cases of unequal cost."""
    rng = np.random.default_rng(seed)
    size = rng.lognormal(-3, 0.6, cases)
    return joined(
        *(
            arm(
                name,
                cases,
                repeats,
                passed=lambda *_: rng.random() < rate,
                cost=lambda case, _, scale=scale: scale * size[case] * rng.lognormal(0, 0.2),
                output_tokens=lambda *_: int(rng.integers(100, 900)),
            )
            for name, scale in (("baseline", 1), ("variant", 1 - saving))
        )
    )


def codes(result):
    return [finding.code for finding in result.findings]


def finding(result, code):
    return " ".join(found.text for found in result.findings if found.code == code)


def ends(estimate):
    return estimate.low, estimate.high


def strict(result):
    return json.loads(json.dumps(result.to_dict(), allow_nan=False))


def figures(result):
    """Every number in a result, in order."""
    found = []
    json.loads(json.dumps(result.to_dict()), parse_float=found.append, parse_int=found.append)
    return [float(number) for number in found]
