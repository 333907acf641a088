"""The figure that each kind of report enters in the history, and what the index calls it."""

from savings_kit.reports.kind import Figures
from savings_kit.views.measures import Measure

MEASURES = {  # each that a headline may name
    "relative_cost_per_run": Measure("Change in cost per run", "change"),
    "relative_cost_per_success": Measure("Change in cost per success", "change"),
    "relative_geometric_mean": Measure("Change in the typical case's cost", "change"),
    "relative_median": Measure("Change in the median case's cost", "change"),
    "relative_median_tokens": Measure("Change in the median case's tokens", "change"),
    "relative_tokens": Measure("Change in tokens", "change"),
    "relative_input_tokens": Measure("Change in input tokens", "change"),
    "relative_output_tokens": Measure("Change in output tokens", "change"),
    "relative_seconds": Measure("Change in time", "change"),
    "estimate": Measure("Estimated spend", "price"),
    "spent": Measure("Spent in the later period", "money_spent"),
    "bill_saved": Measure("Saved on the bill", "money_saved"),
    "output_tokens_saved": Measure("Output tokens saved", "tokens_saved"),
}


def of_comparison(result: Figures, _answer: str) -> Figures:
    measure = (
        "relative_cost_per_success" if result.get("grading", "pass") == "pass" else "relative_cost_per_run"
    )
    return {
        "verdict": result["verdict"]["reason"],
        "measure": measure,
        "basis": result["cost_basis"],
        **result["change"][measure],
        **{name: result[name] for name in ("confidence", "method", "currency")},
    }


def of_audit(result: Figures, answer: str) -> Figures:
    claim = result["claim"]
    if "totals" in result:
        figures = {"measure": "relative_cost_per_run", "basis": "reported", **result["relative_cost_per_run"]}
    else:
        figures = dict(of_comparison(result[result["method"]], answer))
    if claim:  # the figure that decided it
        measure = (
            "relative_cost_per_run"
            if claim["statistic"] == "total_cost"
            else f"relative_{claim['statistic']}"
        )
        figures["claim"] = {"saving": claim["saving"], "measure": measure, **claim["change"]}
    return {**figures, "verdict": result["outcome"]}


def of_savings(result: Figures, _answer: str) -> Figures:
    best: Figures = next((row for row in result["policies"] if row["proven"]), {})
    return {
        "verdict": "policy_proven" if best else "no_policy_proven",
        "measure": "relative_cost_per_success",
        "basis": "estimated",
        "value": best.get("change"),
        "low": best.get("low"),
        "high": best.get("high"),
        "confidence": result["confidence"],
        "method": "robust",
        "currency": result["currency"],
    }


def of_plan(result: Figures, _answer: str) -> Figures:
    verdict = "fits_budget" if result["fits_budget"] else "over_budget"
    return {
        "verdict": "no_budget" if result["budget"] is None else verdict,
        "measure": "estimate",
        "basis": "estimated",
        "value": result["price"],
        "currency": result["currency"],
    }


def of_holdout(result: Figures, answer: str) -> Figures:
    """The bill, where it is known."""
    bill = result.get("bill")
    figure = bill or result["output"]
    return {
        "verdict": {"yes": "net_saving", "no": "net_loss", "open": "no_net_saving_shown"}[answer],
        "measure": "bill_saved" if bill else "output_tokens_saved",
        "value": figure["amount" if bill else "tokens"],
        **{name: figure.get(name) for name in ("basis", "low", "high", "currency")},
        "input_tokens_saved": result["input"]["tokens"],
        "confidence": result["confidence"],
        "method": "sequential" if result["sequential"] else result["method"],
    }


def of_bill(result: Figures, _answer: str) -> Figures:
    return {
        "verdict": "described",
        "measure": "spent",
        "basis": "estimated" if result["after"]["estimated"] else "reported",
        "value": result["after"]["bill"],
        "currency": result["currency"],
    }


def of_traffic(result: Figures, answer: str) -> Figures:
    method = "sequential" if result["sequential"] else result["method"]
    return of_comparison({**result, "cost_basis": "reported", "method": method}, answer)
