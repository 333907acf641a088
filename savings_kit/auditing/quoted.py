"""A saving as people quote it: ``38%``, ``about 50%``, ``14x cheaper``, ``33% fewer input tokens``."""

import re
from dataclasses import dataclass
from decimal import Decimal

from savings_kit import checks, wording
from savings_kit.errors import ConfigurationError
from savings_kit.stats.arrays import ROUNDING

HALF_A_POINT = 0.005 + ROUNDING
_ROUGHLY = 0.1  # of the quoted figure
_QUOTE = re.compile(
    r"(?P<about>about|around|roughly|approx(?:imately|\.)?|nearly|almost|~|≈)?\s*"
    r"(?P<number>\d+(?:\.\d+)?|\d+,\d{1,2}|\.\d+)\s*(?:(?P<percent>%|per ?cent)|(?P<times>x|\u00d7|times))"
    r"(?:\s+(?:cheaper|less|lower|fewer|off|savings?|saved|reduction)(?: in| on)?)?(?:\s+(?P<of>[a-z ]+))?\.?"
)
_AT_EQUAL_QUALITY = re.compile(
    r",? (at|with) (equal|the same|no loss (of|in)) (quality|accuracy|pass rate)\.?$"
)
_STATISTICS = {
    "cost": None,
    "costs": None,
    "cost per success": "cost_per_success",
    "per success": "cost_per_success",
    "total cost": "total_cost",
    "bill": "total_cost",
    "tokens": "tokens",
    "input tokens": "input_tokens",
    "output tokens": "output_tokens",
    "time": "seconds",
}


@dataclass(frozen=True)
class Bill:
    """For a month."""

    spend: float
    fee: float


@dataclass(frozen=True)
class Quoted:
    """`figure` is in percent, or a factor where `is_factor`. It keeps the digits that were quoted."""

    figure: Decimal
    is_factor: bool = False
    is_rough: bool = False
    statistic: str | None = None

    @property
    def saving(self) -> float:
        return 1 - 1 / float(self.figure) if self.is_factor else float(self.figure / 100)

    def __str__(self) -> str:
        return f"{'about ' * self.is_rough}{self.figure:f}{'x' if self.is_factor else '%'}"

    def in_its_units(self, saving: float) -> float:
        if not self.is_factor:
            return 100 * saving
        return 1 / (1 - saving) if saving < 1 else float("inf")

    def is_near(self, saving: float) -> bool:
        """Near enough for "about", with no interval to go by."""
        return self.matches(saving) or abs(self.in_its_units(saving) / float(self.figure) - 1) <= _ROUGHLY

    def matches(self, saving: float) -> bool:
        """Within half a point, or cut off after its last digit. Half a point is a lot of a large factor, so that must
        be within 5% too."""
        figure, ours = float(self.figure), self.in_its_units(saving)
        last_digit = 10.0 ** min(int(self.figure.as_tuple().exponent), 0)
        is_near = abs(saving - self.saving) <= HALF_A_POINT and (
            not self.is_factor or abs(ours / figure - 1) <= 0.05
        )
        return saving > 0 and (is_near or figure <= ours < figure + last_digit - ROUNDING)


def read(claim: object, claim_of: str | None) -> Quoted | None:
    if claim is None:
        if claim_of:
            raise ConfigurationError("claim_of needs a claim. Give the quoted saving with claim= or --claim.")
        return None
    if not isinstance(claim, str) or ("%" not in claim and checks.parse_fraction(claim) is not None):
        percent = wording.level(checks.fraction("claim", claim, one=True)).removesuffix("%")
        return Quoted(Decimal(percent), statistic=claim_of)
    found = _QUOTE.fullmatch(_AT_EQUAL_QUALITY.sub("", " ".join(claim.lower().split())))
    words = _STATISTICS | ({"faster": "seconds"} if found and found["times"] else {})
    if found and found["percent"] and found["of"] == "faster":
        raise ConfigurationError(
            f"The claim {checks.listing([claim])} can mean more speed or less time, which differ. Write it as a "
            "factor, such as '1.3x faster', or as '30% less time'."
        )
    if not found or (found["of"] and found["of"] not in words):
        raise ConfigurationError(
            f"claim must be one saving, such as 30%, 'about 50%', 14x or '33% fewer input tokens', not "
            f"{checks.listing([claim])}. Give it without a sign, and as one figure: a range or an 'up to' has none."
        )
    named, figure = words.get(found["of"]), Decimal(found["number"].replace(",", "."))
    if named and claim_of not in (None, named):
        raise ConfigurationError(
            f"The claim speaks of {found['of']}, and claim_of is {claim_of!r}. Leave one out."
        )
    if not (figure > 1 if found["times"] else 0 < figure <= 100):
        limits = "above 1x" if found["times"] else "above 0% and at most 100%"
        raise ConfigurationError(f"claim must be {limits}, not {checks.listing([claim])}.")
    return Quoted(figure, bool(found["times"]), bool(found["about"]), claim_of or named)
