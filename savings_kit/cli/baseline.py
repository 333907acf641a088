"""What the command line says of a journal of one arm, which has no verdict."""

import json
import math
import textwrap

import click

from savings_kit import wording
from savings_kit.cli import output
from savings_kit.io.formats.journal import Journal
from savings_kit.io.provenance import Provenance
from savings_kit.results import plain
from savings_kit.runner.judging import runs_of


def show(journal: Journal, form: str | None) -> None:
    runs = runs_of(journal)
    provenance = Provenance.of(runs)
    if form == "json":
        facts = {"spent": journal.spent, "currency": journal.header["currency"], "stopped": journal.stopped}
        click.echo(
            json.dumps(facts | {"findings": plain(provenance.findings), "runs": plain(runs)}, indent=2)
        )
        return
    counted = runs[runs["status"].isin(["ok", "error"])]
    spent = wording.money(journal.spent, journal.header["currency"], total=True)
    lines = [
        f"The baseline is {'not complete' if journal.stopped else 'stored'}: {wording.count(len(counted), 'run')} of "
        f"{wording.count(counted['case'].nunique(), 'case')}, for {spent}."
    ]
    if provenance.grading is None and len(counted):
        lines.append(f"{wording.percent(counted['passed'].mean())} of them passed.")
    if errors := int((counted["status"] == "error").sum()):
        lines.append(f"{wording.count(errors, 'run')} ended in an error.")
    if unknown := sum(map(math.isnan, counted["cost"])):
        lines.append(f"The cost of {wording.count(unknown, 'run')} is unknown, and was charged at the mean.")
    if not journal.stopped:
        lines.append("To set a change against it, give this journal to start as --baseline-runs.")
    text = "\n".join([*lines, "", *(f"- {finding.text}" for finding in provenance.findings)])
    click.echo(
        textwrap.indent(text, "    ") if form == "markdown" else text
    )  # as a block, so that names stay text


def exit_by_completeness(journal: Journal) -> None:
    """So that a job does not go on to store part of a baseline."""
    is_complete = not journal.stopped and journal.working_arms
    click.get_current_context().exit(output.DONE if is_complete else output.INCONCLUSIVE)
