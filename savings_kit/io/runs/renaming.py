"""What follows for a whole table of runs once some of its cases or labels have short names."""

import re
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from savings_kit.findings import Finding, each_once
from savings_kit.io.provenance import Provenance
from savings_kit.io.runs.table import SourceRuns
from savings_kit.io.tables import privacy
from savings_kit.schema import CASE_ORDER

_QUOTING_CASES = ("cases_differ", "cases_not_compared", "rows_selected", "totals_left_out")
_QUOTED = re.compile(r"""(?<!\w)(['"])((?:\\.|[^\\])*?)\1""")


def settle(data: pa.Table, provenance: Provenance, sources: Sequence[SourceRuns]) -> pa.Table:
    """Give each case one name and its earlier place in the order, and bring the provenance into line."""
    provenance.findings = list(map(_without_content, provenance.findings))
    provenance.baseline = provenance.baseline and privacy.safe_name(provenance.baseline)
    provenance.variant = provenance.variant and privacy.safe_name(provenance.variant)
    alike = data["case"].filter(pc.starts_with(data["case"], "text-")).unique().to_pylist()
    short_names = set(filter(privacy.SHORT_NAME.fullmatch, alike))
    if short_names or any(each.renamed for each in sources):
        provenance.findings = each_once([*provenance.findings, privacy.RENAMED])
    if not short_names and CASE_ORDER not in data.column_names:
        return data

    cases = data["case"].to_pandas()
    # A text that one source renamed for its heading may stand as it is in another.
    names = {case: privacy.short_name(case) for case in cases.unique()}
    cases = cases.map({case: name if name in short_names else case for case, name in names.items()})
    # Resamples are drawn over the sorted cases, so the figures stay the same only if that order does.
    texts = {name: text for each in sources for text, name in each.renamed.get("case", {}).items()}
    places = data[CASE_ORDER].to_numpy() if CASE_ORDER in data.column_names else 0
    keys = pd.DataFrame({"case": cases, "place": places}).groupby("case").min()
    keys["text"] = [texts.get(case, case) for case in keys.index]
    order = keys.sort_values(["place", "text"]).index.get_indexer(cases)
    others = data.select([name for name in data.column_names if name not in ("case", CASE_ORDER)])
    return others.append_column("case", pa.array(cases)).append_column(CASE_ORDER, pa.array(order))


def _without_content(finding: Finding) -> Finding:
    """Older releases quoted long cases in some of the findings that they stored."""
    if finding.code not in _QUOTING_CASES:
        return finding
    text = _QUOTED.sub(lambda found: found[1] + privacy.safe_name(found[2]) + found[1], finding.text)
    return Finding(finding.code, text)
