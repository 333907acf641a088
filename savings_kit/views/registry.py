"""Which view shows each result. A view is imported when it is first needed, since those that plot load matplotlib."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from savings_kit.results import Result
from savings_kit.views.document import Document

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_VIEWS = {  # a result's class: what describes it, and what plots it
    "Comparison": ("comparison:describe", "comparison_plots:plot_comparison"),
    "Comparisons": ("family:describe", "family_plots:plot_frontier"),
    "BillExplanation": ("bill:describe", "bill_plots:plot_bill"),
    "Audit": ("audit:describe", "audit_plots:plot_audit"),
    "TotalsAudit": ("totals:describe", ""),
    "Explanation": ("explanation:describe", "explanation_plots:plot_explanation"),
    "Savings": ("savings:describe", "savings_plots:plot_savings"),
    "Plan": ("plan:describe", "power_plots:plot_plan"),
    "Design": ("plan:describe_design", ""),
    "TrafficComparison": ("traffic:describe", "comparison_plots:plot_traffic"),
    "HoldoutReport": ("holdout:describe", "holdout_plots:plot_holdout"),
    "TenantReports": ("holdout:describe", "holdout_plots:plot_holdout"),
}


def describe(result: Result) -> Document:
    document: Document = _view(result, 0)(result)
    return document


def plot(result: Result, kind: str | None, ax: "Axes | None") -> "Figure | Axes":
    drawn: Figure | Axes = _view(result, 1)(result, kind, ax)
    return drawn


def _view(result: Result, which: int) -> Any:
    name = next(each.__name__ for each in type(result).__mro__ if each.__name__ in _VIEWS)
    return resolve_name(f"savings_kit.views.{_VIEWS[name][which]}")
