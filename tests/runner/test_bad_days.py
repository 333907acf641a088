"""Outages, broken arms, unpriced runs, and going on afterwards."""

import asyncio
import time

import pytest
from pydantic_ai import Agent

import savings_kit as sk
from savings_kit.runner import outages
from tests.helpers import codes, finding

CASES = {f"c{n}": n for n in range(12)}
OPTIONS = {"budget": 5, "cost_per_run": 0.01, "repeats": 1, "concurrency": 2}


class RateLimitError(Exception):
    def __init__(self, wait="0"):
        self.status_code, self.headers = 429, {"retry-after": wait}


def sound(_given, _context):
    return sk.Outcome(passed=True, cost=0.01)


def counting(log, arm=sound):
    def counted(given, context):
        log.append(given)
        return arm(given, context)

    return counted


def test_a_provider_that_limits_one_arm_makes_no_saving(provider):
    provider.limited["a"] = 0.4
    prices = {name: {"input": 1, "output": 2, "cache_read": 0.1} for name in "ab"}
    arms = sk.agent_arms(Agent(provider.openai("a")), variant_model="b", prices=prices)
    result = sk.run_comparison(*arms, {str(n): "hello" for n in range(80)}, **OPTIONS)
    assert len(provider.requests) > 190
    assert (result.baseline.pass_rate.value, result.verdict.is_saving) == (1, False)
    assert result.change.relative_cost_per_success.value == pytest.approx(0)


def test_retry_after_is_waited_for_and_is_not_the_runs_time(monkeypatch):
    waits, sleep, errors = [], asyncio.sleep, [RateLimitError("7"), ConnectionResetError()]
    monkeypatch.setattr(outages.asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))

    def flaky(given, context):
        if errors:
            raise errors.pop(0)
        return sound(given, context)

    result = sk.run_comparison(flaky, sound, {"only": 1}, version="1", **OPTIONS)
    assert waits == [7, pytest.approx(1, abs=0.25)]
    assert (result.baseline.passes, result.runs["seconds"].iloc[0]) == (1, 0)


@pytest.mark.parametrize("error", [RateLimitError(), sk.CannotReplay("down")])
def test_an_outage_that_lasts_counts_for_neither_and_is_run_again(tmp_path, error):
    down, log = [True], []

    def flaky(given, context):
        context.spend(0.01)
        if down and given == 3 and context.repeat == 1:
            raise error
        return sk.Outcome(passed=True)

    options = OPTIONS | {"journal": tmp_path / "j.jsonl", "version": "1", "repeats": 2}
    first = sk.run_comparison(flaky, counting(log), CASES, **options)
    assert (first.baseline.runs, first.baseline.passes, first.variant.runs) == (23, 23, 23)
    assert "$0.0100" in finding(first, "outage")
    down.clear()
    second = sk.run_comparison(flaky, counting(log), CASES, **options)
    assert (second.baseline.runs, second.variant.runs, len(log)) == (24, 24, 24)
    assert "$0.0100" in finding(second, "unfinished_spend")


def test_an_outage_that_does_not_end_stops_it():
    def down(_given, _context):
        raise RateLimitError

    result = sk.run_comparison(sound, down, CASES, **OPTIONS)
    assert (result.stopped, len(result.runs), result.gate()) == ("broken", 10, "open")


def test_a_broken_arm_stops_it_and_the_sound_one_is_not_paid_for_again(tmp_path, capsys):
    def broken(_given, _context):
        return {}["secret"]

    log, journal = [], tmp_path / "j.jsonl"
    baseline = counting(log)
    first = sk.run_comparison(baseline, broken, CASES, journal=journal, **OPTIONS)
    assert (first.stopped, len(log)) == ("broken", 5)
    assert "KeyError" in first.show("verdict").text()
    assert "KeyError: 'secret'" in capsys.readouterr().err
    assert "secret" not in journal.read_text()
    mended = sk.run_comparison(baseline, sound, CASES, journal=journal, **OPTIONS)
    assert (mended.stopped, len(log), mended.variant.passes) == (None, 12, 12)
    assert sk.compare(journal).variant.runs == 12


def test_tokens_alone_are_priced_or_refused():
    log = []

    def tokens(_given, context):
        context.spend(None, input_tokens=1000, output_tokens=100)
        return sk.Outcome(passed=True)

    prices = {"old": {"input": 3, "output": 10}, "new": {"input": 1, "output": 10}}
    result = sk.run_comparison(tokens, tokens, CASES, names=("old", "new"), prices=prices, **OPTIONS)
    assert (result.baseline.name, result.variant.total_cost, result.cost_basis) == (
        "old",
        pytest.approx(0.024),
        "computed",
    )
    with pytest.raises(sk.ConfigurationError, match="budget cannot hold"):
        sk.run_comparison(counting(log, tokens), sound, CASES, **OPTIONS)
    assert len(log) == 1


def test_a_reply_or_its_usage_is_recorded(provider):
    from openai import OpenAI

    client = OpenAI(base_url=provider.url, api_key="none")

    def ask():
        return client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "hi"}])

    def arm(part):
        return lambda _given, context: context.record(part(ask())) or sk.Outcome(passed=True)

    arms = arm(lambda reply: reply), arm(lambda reply: reply.usage)
    runs = sk.run_comparison(*arms, {"only": 1}, names=("whole", "gpt-4o"), **OPTIONS).runs
    assert (
        runs[["input_tokens", "cache_read_tokens", "output_tokens"]].to_numpy().tolist()
        == [[200, 800, 50]] * 2
    )
    assert runs["cost"].tolist() == pytest.approx([(200 * 2.5 + 800 * 1.25 + 50 * 10) / 1e6] * 2)


def test_a_finished_journal_says_so_and_may_be_extended(tmp_path, capsys):
    log, options = [], OPTIONS | {"journal": tmp_path / "j.jsonl", "version": "1"}
    for is_old in (False, True):
        sk.run_comparison(counting(log), sound, CASES, **options)
        assert ("Nothing was run" in capsys.readouterr().err) == is_old
    more = sk.run_comparison(counting(log), sound, {"first": 99} | CASES, **options | {"repeats": 2})
    assert (len(log), more.baseline.runs, "extended_after_look" in codes(more)) == (26, 26, True)
    with pytest.raises(sk.ConfigurationError, match="cases"):
        sk.run_comparison(
            sound, sound, CASES | {"c0": "other", "first": 99, "x": 1}, **options | {"repeats": 2}
        )


def test_a_run_that_times_out_after_its_last_reply_keeps_its_cost(provider, pair):
    agent = Agent(provider.openai())
    agent.tool_plain(name="slow")(lambda: time.sleep(1.5))
    runs = pair(agent, "call slow", {"timeout": 0.8, "concurrency": 2}, read_only=["slow"]).runs
    assert (runs["reason"].tolist(), runs["cost"].gt(0).all()) == (["timeout"] * 2, True)
