"""These names are now in `savings_kit.effect`."""

from savings_kit.comparison.compare import ExcludedRun as ExcludedRun
from savings_kit.effect import BASIS_WORDS as BASIS_WORDS
from savings_kit.effect import QUALITY_WORDS as QUALITY_WORDS
from savings_kit.effect import TARGET_POWER as TARGET_POWER
from savings_kit.effect import Arm as Arm
from savings_kit.effect import Change as Change
from savings_kit.effect import Quartiles as Quartiles
from savings_kit.effect import Tokens as Tokens
from savings_kit.effect import Verdict as Verdict
from savings_kit.effect import VerdictWords as VerdictWords
from savings_kit.effect import with_doubts as with_doubts
