"""List the models that are available on this machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cds_engine import LOCAL_SERVERS, LocalServer, default_model, find_usable
from cds_tui.config import Config


@dataclass(frozen=True)
class ModelChoice:
    name: str
    """The value to pass to `--model` or `Config.resolve_model`."""
    kind: Literal["named", "hosted", "server", "embedded"]
    detail: str
    """A description of where the model runs and what it requires."""


async def find_model_choices(config: Config, servers: Sequence[LocalServer] = LOCAL_SERVERS) -> list[ModelChoice]:
    """List named, hosted, local server and embedded models, without calling any provider."""
    choices = [
        ModelChoice(name, "named", f"from your settings: {spec.id}" + (f" at {spec.api_base}" if spec.api_base else ""))
        for name, spec in config.named_models.items()
    ]
    for source in await find_usable(servers):
        if source.api_base:
            choices += [ModelChoice(name, "server", f"{source.label} at {source.api_base}") for name in source.models]
        else:
            detail = f"{source.label}, paid, with the key in {source.key_variable}"
            choices += [ModelChoice(name, "hosted", detail) for name in source.models]
    embedded = default_model()
    download_status = f"downloads {embedded.download} once" if embedded.download else "downloaded"
    choices.append(ModelChoice("local", "embedded", f"{embedded.name} on this machine, free, {download_status}"))
    return [choice for choice in choices if choice.kind == "named" or choice.name not in config.named_models]
