"""The one training loop."""

import copy
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from climatellm.core.errors import UserError
from climatellm.core.periods import HOUR
from climatellm.core.progress import progress
from climatellm.forecasting.damping import Damping
from climatellm.forecasting.record import Check, Ending, Outcome
from climatellm.forecasting.rollout import Rollout
from climatellm.networks.contract import Inputs, Network
from climatellm.training.budget import Budget
from climatellm.training.losses import total_loss
from climatellm.training.optimiser import Optimiser
from climatellm.training.plan import Plan
from climatellm.training.validation import Validator, overall
from climatellm.training.windows import Windows

_MOST_FOR_CALIBRATION = 0.2


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C into an event, so that the work can end in order. The second one interrupts."""
    pressed = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    def note(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, former)

    former = signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, former)


class BestAverage:
    """A running average of a network's weights, and the best that it has been on validation."""

    def __init__(self, network: Network, validator: Validator, decay: float) -> None:
        self.network, self.validator, self.decay = network, validator, decay
        # Frozen weights are shared, not copied, so that a small adapter on a large base takes little memory.
        self._frozen: dict[int, Tensor] = {
            id(weight): weight for weight in network.parameters() if not weight.requires_grad
        }
        stored = network.state_dict()
        self._frozen |= {id(tensor): tensor for name, tensor in network.named_buffers() if name not in stored}
        self.average = copy.deepcopy(network, dict(self._frozen)).eval()
        self.state = self._snapshot()
        self.checks: list[Check] = []
        pairs = zip(self.average.parameters(), network.parameters(), strict=True)
        self.pairs = [(mean.detach(), weight.detach()) for mean, weight in pairs if weight.requires_grad]

    def _snapshot(self) -> dict[str, Tensor]:
        tensors = self.average.state_dict(keep_vars=True)
        return {name: tensor.detach().clone() for name, tensor in tensors.items() if id(tensor) not in self._frozen}

    def update(self, step: int) -> None:
        share = max(1 - self.decay, 9 / (9 + step))
        for mean, weight in self.pairs:
            mean.lerp_(weight, share)

    def check(self, step: int, seconds: float) -> float:
        for mine, theirs in zip(self.average.buffers(), self.network.buffers(), strict=True):
            if mine is not theirs:
                mine.copy_(theirs)
        error = overall(self.validator.errors(self.average))
        if not self.checks and not math.isfinite(error):
            raise UserError(
                "The untrained network's forecasts are not finite. Start its last layer at zero, or scale it down."
            )
        if math.isfinite(error):
            if all(error < check.error for check in self.checks):
                self.state = self._snapshot()
            self.checks.append(Check(step=step, seconds=round(seconds, 2), error=error))
        return error


def _examples(rollout: Rollout, windows: Windows, budget: Budget) -> Iterator[tuple[Inputs, Tensor]]:
    """Every window once, or as many as half of the time allows."""
    count = math.ceil(len(windows.starts) * rollout.schema.grid.cells / 100_000)
    for first in range(min(count, len(windows.starts))):
        batch = windows.batch(windows.starts[first::count], [1])
        yield rollout.inputs(batch.frames.nan_to_num(), batch.starts), batch.truth[:, 0].nan_to_num()
        if budget.elapsed > budget.seconds / 2:
            return


def fit(
    network: Network, plan: Plan, budget: Budget, seed: int, prior: Damping | None = None
) -> tuple[Damping, Outcome]:
    """Train whichever of the network's weights require gradients, and leave it with the best that were seen.

    The starting weights compete too, so training does no harm. `prior` is their damping, if they have one.
    """
    rollout, training, validator, recipe = plan.rollout, plan.windows, plan.validator, plan.recipe
    random = np.random.default_rng(seed)
    batches = training.shuffled(recipe.batch, random)
    change = torch.from_numpy(rollout.output_statistics.change).to(rollout.hardware.device)
    hours, grid = float(rollout.schema.step / HOUR), rollout.schema.grid
    augment = partial(network.augment, maps=rollout.forcings.maps, hours=hours, grid=grid)
    optimiser = Optimiser(network, recipe)
    ending: Ending | None = None if optimiser.weights else "solved"
    step, stepping, members = 0, 0.0, 1

    with _deferred_interrupt() as interrupted, progress("Training") as report:
        with torch.no_grad():
            network.solve(_examples(rollout, training, budget))
        best = BestAverage(network.train(), validator, recipe.averaging)
        persistence = overall(validator.persistence())

        def validate() -> str:
            began = time.perf_counter()
            error = best.check(step, budget.elapsed)
            took = 1.15 * (time.perf_counter() - began)
            budget.reserve = took + min(took * validator.calibration_cost, _MOST_FOR_CALIBRATION * budget.seconds)
            return f"step {step}  validation error {error:.4f}  persistence {persistence:.4f}"

        status = validate()
        while not ending:
            spent = min(budget.spent(step), 0.999)
            if budget.check_is_due(step, spent):
                status = validate()
                # The change to a multi-step loss can worsen validation for a while, which is no overfitting.
                steady = network.direct or spent < recipe.rollout_from
                steady &= members == validator.members
                if steady and budget.ends_early(best.checks, recipe.early_stopping):
                    ending = "record exhausted"
                    break
            report(spent, status)

            stepping -= budget.elapsed
            leads = [int(random.choice(plan.direct_leads))] if network.direct else range(1, recipe.horizon(spent) + 1)
            batch = training.batch(next(batches), leads, augment)
            members = validator.members if recipe.trains_members(spent, step / budget.steps_per_pass) else 1
            predictions = list(batch.through(rollout, network, leads, members, seed + step, strength=members > 1))
            loss = total_loss(predictions, batch.truth, plan.area, change, recipe.balance)
            finite = optimiser.step(loss, recipe.rate_factor(spent))
            stepping += budget.elapsed
            if not finite:
                ending = "diverged"
                break
            step += 1
            best.update(step)

            if interrupted.is_set():
                ending = "interrupted"
            elif budget.spent(step) >= 1:
                ending = "budget spent"

        report(1, validate() if step > best.checks[-1].step else status)
        network.zero_grad()
        network.load_state_dict(best.state, strict=False)
        damping = validator.calibrate(network.eval(), 1.02 * budget.seconds - budget.elapsed, prior)
    seconds = round(budget.elapsed, 2)
    return damping, Outcome(
        ending=ending,
        steps=step,
        epochs=step * recipe.batch / len(training.starts),
        seconds=seconds,
        stepping=round(stepping, 2),
        weights=sum(map(Tensor.numel, optimiser.weights)),
        persistence=persistence,
        checks=tuple(best.checks),
    )
