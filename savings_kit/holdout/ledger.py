"""From a source of usage records and the user's options to reports: the overall one, and each tenant's."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any

import pandas as pd

from savings_kit import checks, schema
from savings_kit.challenges.trials import Trial, doubts_from
from savings_kit.errors import ConfigurationError
from savings_kit.findings import Finding, accepting
from savings_kit.holdout import challenges, costs, findings, over_time
from savings_kit.holdout.figures import Estimator, effect_of, saved
from savings_kit.holdout.records import HoldoutPolicy, ShapedRun
from savings_kit.holdout.requests import tally_usage
from savings_kit.holdout.result import HoldoutReport, Levels, Period
from savings_kit.holdout.tally import UsageCounting, misassigned
from savings_kit.holdout.totals import Arms, pooled
from savings_kit.io.costs.prices import refuse_other_currency
from savings_kit.io.streamed import Reading
from savings_kit.io.tables.arrow_streams import is_stream
from savings_kit.option_declaration import only, refuse_unknown, resolved
from savings_kit.options import AccountOptions, TableOptions
from savings_kit.stats import holdout as stats
from savings_kit.streams.blank_costs import Filled
from savings_kit.streams.spending import Spending
from savings_kit.streams.window import Window, start_of


class Ledger:
    def __init__(self, runs: Any, policy: HoldoutPolicy, options: AccountOptions) -> None:
        refuse_unknown(AccountOptions, options)
        if not isinstance(policy, HoldoutPolicy):
            raise ConfigurationError("policy must be a HoldoutPolicy, such as HoldoutPolicy(fraction=0.05).")
        self._options = given = resolved(AccountOptions, options)
        method = stats.METHODS["robust" if given["sequential"] else given["method"]]
        self._counting = counting = UsageCounting(
            Reading(schema.USAGE, only(TableOptions, given)),
            policy,
            Window.chosen(given),
            None if given["tenant"] is None else unicodedata.normalize("NFC", str(given["tenant"])),
            given["every"],
            costs.chosen_prices(given),
            needs_bins=method.contrast is stats.by_prompt_size,
            checks_all=given["check_assignment"] == "all",
        )
        self._tally = tally = tally_usage(_records_as_frame(runs), counting, given)
        self._periods = tally.by_tenant()
        self._evidence = tally.evidence.by("name", "held")
        self._tenants = {name: pooled(periods.values()) for name, periods in self._periods.items()}
        if counting.tenant is not None and not self._tenants and not tally.outside_window:
            raise ConfigurationError(
                f"There is no run of the tenant {counting.tenant!r}."
                f"{checks.suggestion(counting.tenant, sorted(tally.other_tenants)) or ' Check its name.'}"
            )
        self._estimator = Estimator(
            policy.fraction, method, given["sequential"], given["confidence"], self._currency()
        )
        sample = tally.sampled()
        self._misassigned = tally.misassigned + misassigned(sample, policy)
        self._sampled = Counter(tenant for _, tenant, _ in sample)
        self._spellings = findings.other_spellings({*self._tenants, *tally.other_tenants})
        self._feed = over_time.check_feed(tally, list(self._tenants), given)
        self._single_turns = tally.users.about_single_turns()
        self._about_source, self._dates = tally.ordered_findings(), counting.window.as_text()

    def _currency(self) -> str:
        prices, stated = (
            self._counting.prices,
            self._tally.currency() if any(self._tally.currencies) else None,
        )
        if prices is not None:
            refuse_other_currency(prices, stated)
        return stated or (prices and prices.currency) or "$"

    def overall(self) -> HoldoutReport:
        return self._report(list(self._tenants), self._counting.tenant, self._tally.about_dates("run"))

    def by_tenant(self) -> dict[str, HoldoutReport]:
        return {name: self._report([name], name, []) for name in self._tenants}

    def _report(self, names: Sequence[str], tenant: str | None, more: list[Finding]) -> HoldoutReport:
        estimator, tenants = self._estimator, [self._tenants[name] for name in names]
        recorded = pooled(tenants)
        filled = challenges.filled_in(recorded, self._tally.evidence.costs, names)
        if filled:
            tenants, more = costs.with_few_blanks_filled(tenants), [filled.finding("run"), *more]
        arms = pooled(tenants)
        figures = self._figures(arms, tenants)
        trials = self._trials(names, arms, figures, filled)
        costs_by_arm, lately = [arm.recorded_costs() for arm in recorded], None
        if not any(arm.has_dear_blanks for arm in costs_by_arm):  # the sums by day put blanks at the mean
            lately = over_time.lately(self._tally, names, self._options, figures, saved(figures))
        more = [*self._feed.findings, *(lately.findings() if lately else ()), *more]
        if (saved(figures).high or 0) >= 0:  # single turns flatter shaping, so a loss stands
            more += self._single_turns
        found = accepting(
            [*doubts_from(trials), *self._findings(names, arms, tenants), *more, *self._about_source],
            self._options["accept"] or (),
        )
        spending = Spending.of(costs_by_arm, sum(arm.cost for arm in arms))
        least_loss, margin = estimator.least_loss(arms, tenants), self._options["margin"]
        return HoldoutReport(
            **figures,
            findings=found,
            sizing=estimator.sizing(arms, self._options["detect"]),
            fraction=estimator.fraction,
            method=estimator.method.name,
            method_version=estimator.method.version,
            sequential=estimator.sequential,
            confidence=estimator.confidence,
            tenant=tenant,
            **self._dates,
            every=self._counting.every,
            margin=margin,
            spent=spending.spent,
            effect=effect_of(figures, arms, least_loss, margin),
            published_output=replace(estimator, method=stats.STANDARD, sequential=False).output(
                arms, tenants
            ),
            levels=Levels.of(arms),
            days=self._tally.span(self._counting.window),
            trend=self._trend(names) if self._counting.every else (),
            lacks_costs=arms.lacks_costs,
            trials=trials,
            least_loss=least_loss,
            spending=spending,
            feed=self._feed,
            lately=lately,
            cluster=self._options["cluster"],
        )

    def _figures(self, arms: Arms, tenants: Sequence[Arms]) -> dict[str, Any]:
        """The fields that a report and a `Period` both have."""
        estimator, prices = self._estimator, self._counting.prices
        input, output, forgone = (
            estimator.input(arms),
            estimator.output(arms, tenants),
            estimator.forgone(arms),
        )
        return {
            "runs": arms.runs,
            "shaped": arms.shaped.runs,
            "holdout": arms.holdout.runs,
            "input": input,
            "output": output,
            "forgone_input": forgone,
            "money": prices and estimator.at_list_prices(input, output, forgone, costs.rates_of(prices)),
            "bill": estimator.bill(arms, tenants),
            "pass_rate": estimator.pass_rate(arms),
        }

    def _trials(
        self, names: Sequence[str], arms: Arms, figures: dict[str, Any], filled: Filled | None
    ) -> tuple[Trial, ...]:
        held, shaped = ([self._evidence.get((name, arm)) for name in names] for arm in (1, 0))
        prices = self._counting.prices
        rates = None if prices is None else costs.rates_of(prices)
        return challenges.trials(arms, figures, self._tally.evidence.between(held, shaped), rates, filled)

    def _findings(self, names: Sequence[str], arms: Arms, tenants: Sequence[Arms]) -> Iterable[Finding]:
        checked = arms.runs if self._counting.checks_all else sum(self._sampled[name] for name in names)
        wrong = sum(self._misassigned[name] for name in names)
        found = list(findings.about_arms(self._estimator, arms, tenants, checked, wrong))
        found += findings.about_records(arms)
        found += findings.about_spellings(filter(None, map(self._spellings.get, names)))
        return found

    def _trend(self, names: Sequence[str]) -> tuple[Period, ...]:
        by_day = defaultdict(list)
        for name in names:
            for day, arms in self._periods[name].items():
                by_day[day].append(arms)
        periods = []
        for day, recorded in sorted(by_day.items()):
            tenants = costs.with_few_blanks_filled(recorded)
            arms, start = pooled(tenants), start_of(day).date()
            periods.append(Period(start, **self._figures(arms, tenants), lacks_costs=arms.lacks_costs))
        return tuple(periods)


def _records_as_frame(runs: Any) -> Any:
    """`ShapedRun`s become a DataFrame. Any other source is left as it is."""
    if isinstance(runs, str | pd.DataFrame) or hasattr(runs, "to_delayed") or not isinstance(runs, Iterable):
        return runs
    if is_stream(runs):
        return runs
    records = list(runs)
    if not records or not all(isinstance(record, ShapedRun) for record in records):
        return records
    names = [each.name for each in fields(ShapedRun)]
    names = [name for name in names if any(getattr(record, name) is not None for record in records)]
    return pd.DataFrame(map(attrgetter(*names), records), columns=names, dtype=object)
