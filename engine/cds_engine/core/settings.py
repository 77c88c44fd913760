"""The user-configurable settings of a run."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cds_engine.core.messages import Reasoning
from cds_engine.core.model_spec import ModelSpec
from cds_engine.core.record import Options

Role = Literal["profiler", "controller", "worker", "evaluator", "assessor", "checker", "meta", "writer"]
Mode = Literal["free", "risk", "step"]
Tier = Annotated[int, Field(ge=1, le=5)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]


class Loop(Options):
    """The parameters of Cognitive Demand Steering. The counts and weights are the paper's."""

    active_dimensions: int = Field(4, ge=1, le=16)
    steering_dimensions: int = Field(3, ge=1, le=16)
    peak_weight: NonNegativeFloat = 0.45
    mean_weight: NonNegativeFloat = 0.25
    uncertainty_weight: NonNegativeFloat = 0.15
    risk_weight: NonNegativeFloat = 0.15
    guidance_threshold: NonNegativeFloat = 1.0
    """A dimension gets its hint and pitfall while its residual demand is above this."""
    risk_spike: UnitInterval = 0.6
    """In "risk" mode, a rising risk above this threshold pauses the run."""
    repeats: PositiveInt = 2
    """The number of consecutive repeated rounds that ends a run with status `looping`."""
    extra_attempts: NonNegativeInt = 4
    """The maximum number of independent attempts per answer."""
    extra_rounds: NonNegativeInt = 2
    """The maximum number of rounds added by evidence against a "solved" answer."""


class Settings(Options):
    model: ModelSpec = Field(default_factory=ModelSpec)
    roles: dict[Role, ModelSpec] = {}
    """Models that replace `model` in a role."""
    tiers: dict[Tier, ModelSpec] = {}
    """Models that replace the worker's at an effort tier."""
    method: str = "cds"
    method_options: dict[str, dict[str, Any]] = {}
    loop: Loop = Field(default_factory=Loop)
    max_rounds: PositiveInt = 12
    verify: Literal["auto", "off", "always"] = "auto"
    """The verification level of the `cds` method."""
    tools: Literal["on", "off"] | None = None
    """Whether the worker can run Python. None leaves it to the method."""
    reasoning: Reasoning | None = None
    instructions: str = ""
    """Appended to the system message of every question."""
    mode: Mode = "free"
    effort: Tier | None = None
    """Overrides the computed effort tier."""
    seed: int | None = None

    timeout: PositiveFloat = 600
    """The idle timeout of a model's stream, in seconds."""
    retries: NonNegativeInt = 4
    retry_delay: NonNegativeFloat = 1
    """The delay before the first retry, in seconds. It doubles with each retry."""
    max_cost: PositiveFloat | None = 2
    max_tokens: PositiveInt | None = None
    max_seconds: PositiveFloat | None = None

    def get_model_spec(self, role: Role, tier: int | None = None) -> ModelSpec:
        if role == "worker" and tier in self.tiers:
            return self.tiers[tier]
        if role in ("writer", "checker") and role not in self.roles:
            role = "worker"
        return self.roles.get(role, self.model)

    @property
    def models(self) -> list[ModelSpec]:
        return [self.model, *self.roles.values(), *self.tiers.values()]
