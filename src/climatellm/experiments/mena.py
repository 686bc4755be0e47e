"""The studies of the MENA paper. Each yields its variants by name, with their rows of results."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from climatellm import open_data, plot
from climatellm.core.errors import UserError
from climatellm.core.periods import HOUR, format_time
from climatellm.core.region import Region
from climatellm.experiments.bench import Bench

Rows = Iterator[tuple[str, pd.DataFrame]]

_LEADS = (24, 72)
_PAPERS_CASES = ("2017-06-22T12", "2017-05-20T12")
"""Of its figures 3 and 4: the heat in Kuwait, and a day in China."""
_ELSEWHERE = ("east-asia", "north-america", "europe", "ausnz")
_CONVERGED = 1.01


def methods(bench: Bench) -> Rows:
    """The global model, one trained on the region from scratch, and the four ways to adapt."""
    yield "global", bench.scores("global", bench.base, _LEADS)
    yield "scratch", bench.scores("scratch", bench.from_scratch(), _LEADS)
    for method in ("full", "lora", "glora", "head"):
        layers = {"layers": ["all"], "also": []} if method in ("full", "head") else {}
        yield method, bench.scores(method, bench.adapted(method, method=method, **layers), _LEADS)


def lead_times(bench: Bench) -> Rows:
    """Table 3: an adapter for each lead from 12 to 72 hours, beside the global model."""
    step = bench.base.schema.step
    hours = tuple(hour for hour in range(12, 73, 12) if not hour * HOUR % step)
    yield "global", bench.scores("global", bench.base, hours)
    for hour in hours:
        recipe = {"leads": [f"{hour}h"], "rollout": int(hour * HOUR // step)}
        yield "adapted to its lead", bench.scores(f"lead-{hour}", bench.adapted(f"lead-{hour}", recipe=recipe), (hour,))


def ranks(bench: Bench) -> Rows:
    """Table 4: the rank of LoRA."""
    for rank in (2, 4, 8, 16, 32):
        yield (
            f"rank {rank}",
            bench.scores(f"rank-{rank}", bench.adapted(f"rank-{rank}", method="lora", rank=rank), _LEADS),
        )


def lora_targets(bench: Bench) -> Rows:
    """Table 5: LoRA on attention alone, and on the first or both feed-forward layers too, at one rank."""
    rank = bench.adapting.get("rank", 16)
    for layers in (["attention"], ["attention", "fc1"], ["attention", "fc1", "fc2"]):
        name = "+".join(layers)
        yield name, bench.scores(name, bench.adapted(name, method="lora", rank=rank, layers=layers), _LEADS)


def adapt_cost(bench: Bench) -> Rows:
    """Table 6: weights, memory and time of LoRA and of full fine-tuning. Converged is within 1% of its own best."""
    for method, options in (("full", {"layers": ["all"]}), ("lora", {})):
        model, megabytes = bench.adapted_apart(method, method=method, **options)
        outcome = model.record.outcome
        converged = next(check for check in outcome.checks if check.error <= _CONVERGED * outcome.best.error)
        costs = {
            "weights trained": outcome.weights,
            "peak memory (MB)": megabytes,
            "seconds per step": outcome.stepping / max(outcome.steps, 1),
            "seconds to converge": converged.seconds,
            "validation error": outcome.best.error,
        }
        yield method, pd.DataFrame({"metric": list(costs), "value": list(costs.values())})


def _elsewhere(bench: Bench) -> Iterator[str]:
    """Regions of the grid that share no cell with the adapter's."""
    grid = bench.base.schema.grid
    for name in _ELSEWHERE:
        with suppress(UserError):
            if not (Region.parse(name).mask(grid) & Region.parse(bench.region).mask(grid)).any():
                yield name


def bias_maps(bench: Bench) -> Rows:
    """Figures 3 and 4: the adapter's and the global model's errors at 24 hours, in its region and in another."""
    base, adapter = bench.base, bench.adapted("adapter")
    variable = "t2m" if "t2m" in base.schema.outputs else base.schema.outputs[0]
    times = open_data(bench.data, variables=variable, **bench.reading)["time"].values.astype("M8[s]")
    lead, ends = 24 * HOUR, max(period.stop for period in adapter.record.seen_periods)
    unseen = times[(times >= ends) & np.isin(times + lead, times)]
    if not bench.start and not len(unseen):
        raise UserError("The data holds no day after the periods that the models saw. Give later data, or --start.")
    for region, case in zip((bench.region, *_elsewhere(bench)), _PAPERS_CASES, strict=False):
        papers = np.datetime64(case, "s") - lead
        start = bench.start or format_time(papers if papers in unseen else unseen[0])
        ours, theirs = (
            model.forecast(bench.data, start=start, lead=lead, **bench.reading) for model in (adapter, base)
        )
        options = bench.reading | {"region": region, "variables": variable, "lead": "24h"}
        bench.figures[f"Region {region}"] = plot(ours, bench.data, against={"global": theirs}, **options)
    for name, model in (("global", base), ("adapter", adapter)):
        yield name, bench.scores(name, model, _LEADS)


STUDIES: dict[str, Callable[[Bench], Rows]] = {
    study.__name__.replace("_", "-"): study
    for study in (methods, lead_times, ranks, lora_targets, adapt_cost, bias_maps)
}
