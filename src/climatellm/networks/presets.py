"""Networks by name. A model folder names a preset, and never code to import."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any

from climatellm.core.errors import UserError, did_you_mean, listing
from climatellm.networks.contract import Network, NetworkSettings
from climatellm.networks.hybrid import HybridNetwork
from climatellm.networks.linear import LinearNetwork
from climatellm.networks.saed.paper import PaperNetwork
from climatellm.networks.vit import ViT

ENTRY_POINTS = "climatellm.networks"


@dataclass(frozen=True)
class Preset:
    """A network, and where its settings and training recipe differ from the defaults."""

    network: type[Network]
    settings: Mapping[str, Any] = field(default_factory=dict)
    recipe: Mapping[str, Any] = field(default_factory=dict)

    def configure(self, settings: Mapping[str, Any]) -> NetworkSettings:
        return self.network.Settings.parse({**self.settings, **settings}, "network")


_PRESETS = {
    "default": Preset(HybridNetwork),
    "paper": Preset(PaperNetwork, recipe={"rate": 5e-3, "muon_rate": 1e-2, "batch": 4}),
    "resnet": Preset(HybridNetwork, {"spectral_blocks": 0}),
    "vit": Preset(ViT, recipe={"rollout": 12, "rate": 2e-3, "muon_rate": 4e-3}),
    "linear": Preset(LinearNetwork),
}


def register(name: str, network: type[Network] | Preset) -> None:
    """Make a network available as `preset=name`. A package does the same with an entry point in `ENTRY_POINTS`."""
    _PRESETS[name] = network if isinstance(network, Preset) else Preset(network)


def find_preset(name: str) -> Preset:
    if name not in _PRESETS:
        installed = entry_points(group=ENTRY_POINTS)
        if name not in installed.names:
            names = [*_PRESETS, *installed.names]
            raise UserError(
                f"There is no preset '{name}'.{did_you_mean(name, names)} Choose from {listing(names)}, "
                "or install the package that provides it."
            )
        register(name, installed[name].load())
    return _PRESETS[name]
