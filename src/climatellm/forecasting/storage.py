"""A model as a folder of safetensors and JSON. Nothing in it is code, or names code to import."""

import hashlib
import json
from pathlib import Path

import numpy as np
import safetensors.torch
import tomli_w
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from climatellm.core.errors import UserError
from climatellm.core.grid import Grid
from climatellm.core.output import Output, PathLike
from climatellm.core.periods import format_duration, parse_duration
from climatellm.forecasting.damping import Damping
from climatellm.forecasting.forecaster import Forecaster
from climatellm.forecasting.hardware import Hardware, Precision
from climatellm.forecasting.record import CONFIG, FILES, MANIFEST, STATISTICS, WEIGHTS, Record, is_model
from climatellm.forecasting.schema import Schema
from climatellm.forecasting.statistics import Statistics
from climatellm.networks.presets import find_preset
from climatellm.verification.climatology import Climatology

FORMAT = 1


class _Manifest(BaseModel):
    format: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    maps: tuple[str, ...]
    attributes: dict[str, dict[str, str]]
    step: str
    record: Record
    sha256: dict[str, str]


def write(model: Forecaster, output: Output) -> None:
    schema, statistics = model.schema, model.statistics
    arrays = schema.grid.coords | {
        "hours": statistics.climatology.hours.astype("m8[s]").astype(np.int64),
        "climatology": statistics.climatology.coefficients,
        "scale": statistics.scale,
        "change": statistics.change,
        "maps": model.static,
        "damping": model.damping.factors,
    }
    groups = {WEIGHTS: model.network.state_dict(), STATISTICS: {key: torch.tensor(a) for key, a in arrays.items()}}
    files = {
        name: safetensors.torch.save(
            {key: t.cpu().clone(memory_format=torch.contiguous_format) for key, t in group.items()}
        )
        for name, group in groups.items()
    }
    manifest = _Manifest(
        format=FORMAT,
        inputs=schema.inputs,
        outputs=schema.outputs,
        maps=schema.maps,
        attributes=schema.attributes,
        step=format_duration(schema.step),
        record=model.record,
        sha256={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    )
    files |= {
        MANIFEST: manifest.model_dump_json(indent=1).encode(),
        CONFIG: tomli_w.dumps(model.record.config).encode(),
    }
    with output.staged() as folder:
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)


def save(model: Forecaster, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a model to a folder, as `train(out=path)` does."""
    write(model, Output.claim(path, overwrite, FILES))


def _read(folder: Path, hardware: Hardware) -> Forecaster:
    document = json.loads((folder / MANIFEST).read_bytes())
    if document["format"] > FORMAT:
        raise UserError(
            f"The model {folder} has format {document['format']}, from a newer release. Upgrade climatellm."
        )
    manifest, tensors = _Manifest.model_validate(document), {}
    for name in (WEIGHTS, STATISTICS):
        if hashlib.sha256(content := (folder / name).read_bytes()).hexdigest() != manifest.sha256[name]:
            raise ValueError(f"{name} has changed since it was written")
        tensors[name] = safetensors.torch.load(content)
    arrays = {key: tensor.numpy() for key, tensor in tensors[STATISTICS].items()}

    grid = Grid(arrays["latitude"], arrays["longitude"])
    schema = Schema(
        manifest.inputs, manifest.outputs, manifest.maps, manifest.attributes, grid, parse_duration(manifest.step)
    )
    preset = find_preset(manifest.record.config["preset"])
    with torch.random.fork_rng([]):
        network = preset.network(schema.signature, preset.configure(manifest.record.config["network"]))
    network.load_state_dict(tensors[WEIGHTS])
    climatology = Climatology(arrays["hours"].astype("m8[s]"), arrays["climatology"])
    statistics = Statistics(climatology, arrays["scale"], arrays["change"])
    network.to(hardware.device).eval()
    return Forecaster(
        network, schema, statistics, arrays["maps"], Damping(arrays["damping"]), manifest.record, hardware
    )


def load(path: PathLike, *, device: str = "auto", precision: Precision = "auto") -> Forecaster:
    """Open a model folder."""
    folder = Path(path).expanduser()
    if not is_model(folder):
        state = "is no model folder" if folder.exists() else "does not exist"
        raise UserError(f"{path} {state}. Give the folder that `train --out` wrote, before the data.")
    try:
        return _read(folder, Hardware.choose(device, precision))
    except UserError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        cause = (
            f"{MANIFEST} is incomplete"
            if isinstance(error, ValidationError | LookupError)
            else str(error).split("\n")[0]
        )
        raise UserError(
            f"The model {path} is damaged ({cause}). Copy the whole folder again, or train anew."
        ) from error
