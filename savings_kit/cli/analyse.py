"""The commands that read runs."""

from typing import Any, Literal

import click

import savings_kit as sk
from savings_kit.cli import options, output
from savings_kit.options import (
    AccountOptions,
    AuditOptions,
    BillOptions,
    CallOptions,
    CompareOptions,
    FindOptions,
    PolicyOptions,
    TotalsSwitch,
    TrafficOptions,
)


@click.command()
@click.option(
    "-o", "--output", "folder", default="demo-report", show_default=True, help="The report's folder."
)
@options.forms
def demo(folder: str, form: str | None) -> None:
    """Print a verdict and write a report, on simulated runs."""
    report = sk.write_report("comparison", sk.example(), output=folder)
    output.show(report.result, form)
    output.tell(f"\nWrote {report.page}")


@click.command()
@options.files
@options.flags_for(CompareOptions)
@click.option("--all", "every", is_flag=True, help="Compare every other arm with the baseline.")
@options.gate
@options.forms
def compare(files: tuple[str, ...], every: bool, gate: bool, form: str | None, **flags: Any) -> None:
    """Say whether the variant costs less per successful run, at an equal pass rate."""
    result = (sk.compare_all if every else sk.compare)(files, **options.given(flags))
    output.show(result, form)
    if gate:
        output.exit_by_answer(result)


@click.command()
@options.files
@click.option("-o", "--output", "path", required=True, help="The file to write.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["csv", "json"]),
    help="The format, where the suffix does not give it.",
)
@options.flags_for(CompareOptions)
@options.as_json
def export(
    files: tuple[str, ...],
    path: str,
    file_format: Literal["csv", "json"] | None,
    form: str | None,
    **flags: Any,
) -> None:
    """Write a comparison with its settings, verdict and every run, for others to audit."""
    from savings_kit.io.files import refuse_to_overwrite

    refuse_to_overwrite([path], files)
    result = sk.compare(files, **options.given(flags))
    written = result.export(path, format=file_format)
    if form:
        output.show(result, form)
    output.tell(f"Wrote {written}")


@click.command()
@options.files
@options.flags_for(AuditOptions, TotalsSwitch)
@options.allow_open
@options.forms
def audit(files: tuple[str, ...], totals: bool, form: str | None, **flags: Any) -> None:
    """Recompute a quoted saving from its runs, and say what it rests on.

    Exits 0 if it is confirmed, 3 if it is fragile or not shown, and 1 otherwise.
    """
    result = (sk.audit_totals if totals else sk.audit)(files, **options.given(flags))
    output.show(result, form)
    output.exit_by_answer(result)


@click.command()
@options.files
@options.flags_for(PolicyOptions, AccountOptions)
@click.option("--by-tenant", is_flag=True, help="Give each tenant's figures too.")
@options.gate
@options.forms
def account(files: tuple[str, ...], by_tenant: bool, gate: bool, form: str | None, **flags: Any) -> None:
    """Say what prompt shaping saved, from usage files, folders or patterns."""
    given = options.given(flags)
    policy = sk.HoldoutPolicy(**{name: given.pop(name) for name in ("fraction", "salt") if name in given})
    result = (sk.by_tenant if by_tenant else sk.account)(files, policy=policy, **given)
    output.show(result, form)
    if gate:
        output.exit_by_answer(result)


@click.command()
@options.files
@options.flags_for(TrafficOptions)
@options.gate
@options.forms
def traffic(files: tuple[str, ...], gate: bool, form: str | None, **flags: Any) -> None:
    """Say whether the variant costs less per success, in an A/B test whose arms got different requests."""
    result = sk.compare_traffic(files, **options.given(flags))
    output.show(result, form)
    if gate:
        output.exit_by_answer(result)


@click.command()
@options.files
@options.flags_for(BillOptions)
@options.forms
def bill(files: tuple[str, ...], form: str | None, **flags: Any) -> None:
    """Say why the bill moved between two periods, from call records, and tie them to an invoice."""
    output.show(sk.explain_bill(files, **options.given(flags)), form)


@click.command()
@options.files
@click.option(
    "--by", type=click.Choice(["purpose", "run"]), default="purpose", help="What to sum by. Default: purpose."
)
@options.flags_for(CallOptions)
@options.as_json
def calls(files: tuple[str, ...], by: Literal["purpose", "run"], form: str | None, **flags: Any) -> None:
    """Sum call records, with comparison, shadow and eval spend apart from production's."""
    from savings_kit.views.spend import Spending

    output.show(Spending.of(sk.sum_calls(sk.read_calls(files, **options.given(flags)), by=by)), form)


@click.command()
@options.files
@options.flags_for(FindOptions)
@options.forms
def find(files: tuple[str, ...], form: str | None, **flags: Any) -> None:
    """Replay caps, switches and cascades on runs that were made, and say which would save money."""
    output.show(sk.find_savings(files, **options.given(flags)), form)
