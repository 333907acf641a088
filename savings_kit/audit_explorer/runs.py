"""A source that is read once, and audited as often as the claim or the arms change."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from savings_kit.auditing.audit import audit
from savings_kit.auditing.reproduction import without_prompts
from savings_kit.auditing.totals import audit_totals
from savings_kit.comparison.settings import arm_names, choose_baseline
from savings_kit.errors import InputError, SavingsKitError
from savings_kit.io import files
from savings_kit.io.formats import exports
from savings_kit.io.one_source import cell_options
from savings_kit.io.runs.arm_order import BASELINE_NAMES
from savings_kit.io.runs.totals import read_totals
from savings_kit.io.sources import as_recorded, complete
from savings_kit.option_declaration import only, resolved
from savings_kit.options import ReadOptions, TotalsOptions
from savings_kit.results import Result


class Runs:
    """If the source cannot be read with these options, `problem` says why."""

    def __init__(self, source: Any, options: dict[str, Any]) -> None:
        self.options, self.problem = options, ""
        self._source = source
        self._export: exports.Export | None = None
        self._table = pd.DataFrame({"arm": []})
        try:
            self._read()
        except SavingsKitError as error:
            self.problem = str(error)
        self.arms = arm_names(self._table)

    def _read(self) -> None:
        if self.options.get("totals"):
            totals, currency, _ = read_totals(self._source, resolved(TotalsOptions, self.options))
            self._table = totals.assign(currency=currency)
            return
        reading = only(ReadOptions, self.options)
        if by := self.options.get("by"):
            reading["keep"] = list(dict.fromkeys([*(resolved(ReadOptions, reading)["keep"] or ()), by]))
        self._export = as_recorded(self._source, reading, self.options.get("comparison_id"))
        self._table = self._export.runs

    def evident_baseline(self, variant: str | None) -> str | None:
        """The arm that is stated or named to be the baseline. The order of files says nothing here."""
        source = self._source
        is_several = isinstance(source, list) or (
            isinstance(source, str) and not files.local_path(source).is_file()
        )
        with suppress(SavingsKitError):
            baseline = choose_baseline(self._table, None, variant)
            if not is_several or baseline.lower() in BASELINE_NAMES:
                return baseline
        return None

    def audited(self, options: Mapping[str, Any]) -> Result:
        rest: Any = {name: value for name, value in options.items() if name != "totals"}
        if self._export is None:
            return audit_totals(self._source, **rest)
        for applied in cell_options(only(ReadOptions, options)):
            del rest[applied]
        return audit(self._export, **rest)

    def write(self, folder: Path) -> tuple[Path, dict[str, Any]]:
        """Write only what was read, and give that file with the options that still apply to it."""
        if self.problem:
            raise InputError(self.problem)
        applied = {*cell_options(only(ReadOptions, self.options))}
        if (export := self._export) is None:
            path, applied = folder / "totals.csv", applied - {"ungraded"}
            text = self._table.to_csv(index=False)
        else:
            if exports.requests_of(export) is not None:  # the file keeps no requests to price later
                export = complete(export, only(ReadOptions, self.options))
                applied |= {"prices", "reprice"}
            statements = {
                key: without_prompts(key, value)
                for key, value in export.stated.items()
                if not key.endswith("verdict.text")
            }
            path, text = folder / "runs.json", exports.as_read(export, statements)
        files.write_atomically(path, text)
        return path, {name: value for name, value in self.options.items() if name not in applied}
