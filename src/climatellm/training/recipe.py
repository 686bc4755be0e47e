"""How a network is trained, and for how long."""

import math
import time
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from climatellm.core.settings import Settings


class Recipe(Settings):
    """The `[recipe]` table of a config file."""

    optimiser: Literal["muon", "adam"] = "muon"
    rate: float = Field(2e-3, gt=0)
    muon_rate: float = Field(4e-3, gt=0)
    weight_decay: float = Field(0.05, ge=0)
    batch: int = Field(8, ge=1, le=65536)
    warm_up: float = Field(0.03, ge=0, le=1)
    """The share of the budget in which the rate rises."""
    cool_down: float = Field(0.7, gt=0, le=1)
    """The share of the budget in which it falls to zero."""
    rollout: int = Field(4, ge=1, le=120)
    """Steps in the multi-step loss; for a direct network, the longest lead."""
    rollout_from: float = Field(0.7, ge=0, le=1)
    """The share of the budget after which the loss is multi-step."""
    balance: bool = True
    """Weigh each variable and lead by its own error, so that a per cent gained counts the same in all."""
    averaging: float = Field(0.98, ge=0, lt=1)
    clip: float = Field(1.0, gt=0)
    passes: float = Field(1000, gt=0)
    """Under a budget in minutes, the most passes over the record. More would learn a short one by heart."""

    def rate_factor(self, spent: float) -> float:
        rising = (spent + 0.01 * self.warm_up) / self.warm_up if self.warm_up else 1
        return max(0.0, min(rising, 1, (1 - spent) / self.cool_down))

    def horizon(self, spent: float) -> int:
        """How many steps the loss covers."""
        return self.rollout if spent >= self.rollout_from else 1


@dataclass
class Budget:
    """It ends at whichever limit comes first. The clock runs from when it is made."""

    seconds: float = math.inf
    steps: float = math.inf
    reserve: float = 0.0
    """Seconds kept for what follows the last step."""
    began: float = field(default_factory=time.perf_counter)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.began

    def spent(self, steps: int) -> float:
        return max(steps / self.steps, self.elapsed / max(self.seconds - self.reserve, 1e-9))
