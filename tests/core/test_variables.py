import pytest

from climatellm.core import units
from climatellm.core.variables import CATALOGUE, Variable, short_name


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("Z500", "z500"),
        ("geopotential_500", "z500"),
        ("2m_temperature", "t2m"),
        ("2t", "t2m"),
        ("PSL", "msl"),
        ("air_pressure_at_mean_sea_level", "msl"),
        ("u10", "u10"),
        ("u10hpa", "u10hpa"),
        ("u_component_of_wind_100", "u100hpa"),
        ("u850hPa", "u850"),
        ("Ozone", "Ozone"),
    ],
)
def test_names(name, short):
    assert short_name(name) == short


def test_every_name_in_the_catalogue_reads_back():
    for quantity in CATALOGUE:
        for level in (2, 10, 100, 850) if quantity.kind == "levels" else (None,):
            assert Variable.named(Variable(quantity, level).name) == Variable(quantity, level)
        assert units.conversion(quantity.units, quantity.family) == (1, 0)


@pytest.mark.parametrize(
    ("value", "unit", "family", "ours"),
    [
        (20, "degC", "K", 293.15),
        (20, "C", "K", 293.15),
        (32, "degF", "K", 273.15),
        (1000, "mb", "Pa", 1e5),
        (100, "gpm", "m2 s-2", 980.665),
        (5, "m**2 s**-2", "m2 s-2", 5),
        (5, "m^2/s^2", "m2 s-2", 5),
        (36, "km/h", "m s-1", 10),
        (0.5, "(0 - 1)", "%", 50),
        (8, "g/kg", "kg kg-1", 0.008),
        (2, "kg m-2", "water", 0.002),
    ],
)
def test_units(value, unit, family, ours):
    factor, offset = units.conversion(unit, family)
    assert value * factor + offset == pytest.approx(ours)
