"""Check and plan an experiment, and then make the runs that its journal lacks."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from savings_kit import checks, progress
from savings_kit.errors import ConfigurationError, OverBudget
from savings_kit.findings import SIMULATED, Finding
from savings_kit.io.formats.journal import Journal
from savings_kit.options import RunOptions
from savings_kit.planning.plan import Plan
from savings_kit.runner import terms
from savings_kit.runner.arms import ArmFunction, Cases, PreparedArm
from savings_kit.runner.experiment import Experiment
from savings_kit.runner.purse import Purse
from savings_kit.runner.recording import Recorder, recorder
from savings_kit.runner.schedule import Schedule
from savings_kit.runner.stages import run_what_is_missing
from savings_kit.runner.stored import StoredBaseline


async def carry_out(
    experiment: Experiment,
    cases: Mapping[Any, Any],
    budget: float,
    dry_run: bool,
    given: RunOptions,
    stored: StoredBaseline | None = None,
) -> Journal | Plan:
    """`cases` are as the user gave them, with whatever their loader has to say."""
    options = terms.resolved_options(given)
    prepared = experiment.prepared
    budget = checks.amount("budget", budget)
    if options["prices"] is not None and _have_own_prices(experiment.arms.values()):
        raise ConfigurationError("These arms have their own prices. Give prices to agent_arms instead.")
    settings = terms.journal_settings(options, prepared)
    planned = _in_currency_of(prepared, terms.plan_for(experiment, budget, given, stored, simulate=dry_run))
    if stored:
        stored.refuse_other_currency(planned.currency)
    findings = _known_beforehand(cases, is_simulated=options["simulated"])

    with ExitStack() as stack:
        for arm in prepared:
            arm.check_names(map(experiment.spelled, experiment.replayable))
            stack.enter_context(arm.guarded())
            findings += await arm.check([experiment.input(case) for case in experiment.replayable])
        findings = list(dict.fromkeys(findings))
        if checks.flag("dry_run", dry_run):
            findings += terms.about_earlier_runs(options.get("journal"))
            findings += stored.findings if stored else []
            return replace(planned, findings=(*planned.findings, *findings))
        record = stack.enter_context(recorder(options.get("journal")))
        experiment.keep_names_of(record.earlier)
        header = terms.header_for(
            experiment, settings, planned.currency, findings, options, record.earlier, stored
        )
        amendment = record.earlier and terms.amendment(record.earlier, header, experiment)
        if record.earlier is None and not planned.fits_budget:
            raise OverBudget(f"Nothing was run.\n{planned.summary()}")
        for found in findings:
            if found.code == "no_shadow":
                progress.tell(found.text)
        with record.writing(header):
            if amendment:
                record.write("amend", **amendment)
            purse = Purse(budget, planned.cost_per_run, record.journal.spent)
            await _run_or_resume(experiment, record, purse, options)
    return record.journal


def _have_own_prices(arms: Iterable[ArmFunction]) -> bool:
    return all(isinstance(arm, PreparedArm) and arm.cost_basis for arm in arms)


def _in_currency_of(prepared: list[PreparedArm], planned: Plan) -> Plan:
    currency = next((arm.currency for arm in prepared if arm.currency), planned.currency)
    return replace(planned, currency=currency)


def _known_beforehand(cases: Mapping[Any, Any], *, is_simulated: bool) -> list[Finding]:
    findings = list(cases.findings) if isinstance(cases, Cases) else []
    if is_simulated:
        findings.append(SIMULATED)
    return findings


async def _run_or_resume(
    experiment: Experiment, record: Recorder, purse: Purse, options: Mapping[str, Any]
) -> None:
    schedule = Schedule(
        experiment, purse, record, options["concurrency"], options["timeout"], options["prices"]
    )
    if not await run_what_is_missing(experiment, schedule, record):
        progress.tell(
            "Nothing was run: this is the earlier result of the journal begun on "
            f"{record.journal.header['started_at'][:10]}. To measure again, choose another journal."
        )
