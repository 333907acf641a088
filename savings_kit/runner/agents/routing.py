"""Where an arm's requests go. A variant keeps the baseline's provider, client and API, unless it names another."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import infer_provider_class

from savings_kit.errors import ConfigurationError
from savings_kit.runner.agents.meter import is_scripted, leaves


def beside(own: Model | str | None, variant: str) -> Model | str:
    """The variant's model, reached as the agent reaches its `own`."""
    if own is None or variant == "test":
        return variant
    prefix, name = _split(variant)
    try:
        models = [leaf for leaf in leaves(infer_model(own)) if not is_scripted(leaf)]
    except UserError as error:
        raise ConfigurationError(f"The agent cannot start: {error}") from error
    models = [leaf for leaf in models if _is_served_by(leaf, prefix)]
    if not models:
        return variant
    if len({(type(leaf), leaf.base_url) for leaf in models}) > 1:
        raise ConfigurationError(
            f"The agent has several providers, so it is not clear which serves {name!r}. Give a Model."
        )
    kind: Any = type(models[0])
    provider: Any = models[0].provider
    try:
        if prefix and (isinstance(own, str) or prefix != models[0].system):  # it names an API too
            named = type(infer_model(variant, lambda _: provider))
            kind = kind if issubclass(kind, named) else named
        made: Model = kind(name, provider=provider, settings=models[0].settings)
    except (TypeError, UserError) as error:
        raise ConfigurationError(
            f"{name!r} cannot be reached as the agent's own model is. Give a Model."
        ) from error
    return made


def _is_served_by(leaf: Model, prefix: str) -> bool:
    """A provider has several names, such as ``openai`` and ``openai-chat``. A gateway's name asks for that gateway."""
    if prefix in ("", leaf.system):
        return True
    try:
        return not prefix.startswith("gateway/") and isinstance(leaf.provider, infer_provider_class(prefix))
    except ImportError:
        return False


def _split(name: str) -> tuple[str, str]:
    """A colon may be part of a model's own name, as in ``llama3:8b``."""
    prefix, colon, rest = name.partition(":")
    with suppress(ValueError, UserError):
        with suppress(ImportError):  # known, though its client is not installed
            infer_provider_class(prefix if colon else "")
        return prefix, rest
    return "", name


def where_requests_go(baseline: Model, variant: Model) -> str:
    before, after = destination(baseline), destination(variant)
    if before == after:
        return f"Both versions' requests go to {before}."
    return f"The baseline's requests go to {before}, and those for {variant.model_name!r} to {after}."


def destination(model: Model) -> str:
    """With no password or query, since it is stored."""
    places = []
    for leaf in leaves(model):
        address = urlsplit(leaf.base_url or "")
        place = (
            "nowhere" if is_scripted(leaf) else address.netloc.rpartition("@")[2] + address.path.rstrip("/")
        )
        places.append(f"{place or leaf.system} ({type(leaf).__name__})")
    return " or ".join(dict.fromkeys(places))
