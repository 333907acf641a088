"""Optional parts of the package, and what to say when one is not installed."""

from importlib.util import find_spec

from savings_kit.errors import ConfigurationError


def require(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise ConfigurationError(
            f"This needs {missing[0]}, which is not installed. Run: pip install 'savings-kit[{extra}]'"
        )
