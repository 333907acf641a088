"""The errors that the package raises on purpose."""


class SavingsKitError(Exception):
    """The base of every error that savings_kit raises on purpose."""


class InputError(SavingsKitError, ValueError):
    """A file or table that cannot be read as it stands. The message names the place and the cure."""


class ConfigurationError(SavingsKitError, ValueError):
    """A bad option, a run counted twice, or a prompt that grew."""


class ReportError(SavingsKitError):
    """A report's notebook did not run to its end, so nothing was published."""


class PilotWarning(UserWarning):
    """A pilot cannot support the design that was simulated from it."""


class OverBudget(ConfigurationError):
    """A comparison's estimate does not fit its budget, so nothing was run."""


class BudgetExceeded(SavingsKitError):
    """Ends a run that has used up its share of the budget. The run counts for neither arm."""


class CannotReplay(SavingsKitError):
    """An arm raises this to skip a run whose input it cannot replay. The message is stored as the reason."""
