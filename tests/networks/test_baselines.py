import numpy as np
import pytest
import torch
from weather import GLOBE, score, waves

from climatellm import evaluate, train
from climatellm.core.grid import Grid
from climatellm.networks import Signature, Workload
from climatellm.networks.baselines.afno import BlockDiagonal
from climatellm.networks.baselines.climode import advection
from climatellm.networks.presets import find_preset

SMALL = {
    "afno": {"width": 16, "depth": 1},
    "node": {"widths": [16]},
    "climode": {"widths": [8], "emission_widths": [16]},
    "vit": {"width": 16, "depth": 1},
}


@pytest.mark.parametrize("preset", SMALL)
def test_each_baseline_beats_persistence(preset):
    model = train(waves(), preset=preset, network=SMALL[preset], steps=80, recipe={"batch": 8, "rollout": 1})
    evaluation = evaluate(model, waves(), lead="6h", metrics="rmse")
    assert score(evaluation) < 0.9 * score(evaluation, "persistence")


@pytest.mark.parametrize(
    ("preset", "variables", "grid", "published"),
    [("climode-published", 5, 5.625, 2.75e6), ("vit-published", 45, 5.625, 108e6), ("afno-published", 20, 0.25, 74e6)],
)
def test_published_sizes_are_near_their_papers(preset, variables, grid, published):
    found, names, grid = find_preset(preset), tuple(map(str, range(variables))), Grid.regular(grid)
    with torch.device("meta"):
        network = found.network(
            Signature(names, names, 13, grid, 2),
            found.configure({"patch": 8} if "afno" in preset else {}).sized(Workload(grid.cells, 1, 1)),
        )
    assert network.size == pytest.approx(published, rel=0.06)


def test_advection_moves_a_wave_with_the_flow_and_conserves_it():
    column = torch.arange(16) * 2 * torch.pi / 16
    wave, east = column.sin().expand(1, 1, 8, 16), torch.tensor([0.0, 1.0]).view(2, 1, 1, 1, 1).expand(2, 1, 1, 8, 16)
    torch.testing.assert_close(advection(wave, east, GLOBE), -(column.cos() * column[1].sin()).expand_as(wave))
    assert advection(2 + wave, east * (1 + column.cos()), GLOBE).sum().abs() < 1e-4


def test_the_spectral_layer_is_a_complex_block_diagonal_matrix():
    layer, x = BlockDiagonal(2, 3), torch.randn(2, 5, 6)
    expected = torch.complex(x[..., :3], x[..., 3:]) @ torch.complex(*layer.weight)
    np.testing.assert_allclose(layer(x).detach(), torch.cat([expected.real, expected.imag], -1).detach(), atol=1e-5)
