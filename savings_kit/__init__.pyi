# The public names. Everything else in the package is private.
from .auditing.audit import audit as audit
from .auditing.result import Audit as Audit
from .auditing.result import Claim as Claim
from .comparison.calibration import calibrate as calibrate
from .comparison.compare import compare as compare
from .comparison.family import Comparisons as Comparisons
from .comparison.family import compare_all as compare_all
from .comparison.intervals import newcombe as newcombe
from .comparison.intervals import wilson as wilson
from .comparison.result import Arm as Arm
from .comparison.result import Change as Change
from .comparison.result import Comparison as Comparison
from .comparison.result import ExcludedRun as ExcludedRun
from .comparison.result import Quartiles as Quartiles
from .comparison.result import Tokens as Tokens
from .comparison.result import Verdict as Verdict
from .errors import ConfigurationError as ConfigurationError
from .errors import InputError as InputError
from .errors import ReportError as ReportError
from .errors import SavingsKitError as SavingsKitError
from .examples import example as example
from .io.exports import Export as Export
from .io.sources import read_export as read_export
from .io.sources import read_exports as read_exports
from .io.sources import read_runs as read_runs
from .planning.exact import power as power
from .planning.exact import runs_needed as runs_needed
from .reports.write import Report as Report
from .reports.write import write_report as write_report
from .results import Estimate as Estimate
from .results import Finding as Finding

__version__: str
