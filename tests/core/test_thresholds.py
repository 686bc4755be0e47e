import numpy as np
import pytest

from climatellm import UserError
from climatellm.core.thresholds import Threshold


@pytest.mark.parametrize(
    ("texts", "variable", "value", "label"),
    [
        (["t2m=303.15", "t2m=30C", "2t = 30 °C", "t2m=86F"], "t2m", 303.15, "t2m > 30 °C"),
        (["t850=−5C"], "t850", 268.15, "t850 > -5 °C"),
        (["msl=1000hPa", "msl=1e5"], "msl", 1e5, "msl > 1000 hPa"),
        (["tp=5mm", "tp=.005"], "tp", 0.005, "tp > 5 mm"),
        (["u10=36km/h", "u10=10"], "u10", 10, "u10 > 10 m/s"),
        (["wind10=54km/h", "wind10=15"], "wind10", 15, "wind10 > 15 m/s"),
        (["tcc=50%"], "tcc", 0.5, "tcc > 0.5"),
        (["ozone=3"], "ozone", 3, "ozone > 3"),
    ],
)
def test_all_spellings_of_a_threshold_are_one(texts, variable, value, label):
    assert set(map(Threshold.parse, texts)) == {Threshold(variable, value)}
    assert Threshold(variable, value).label == label


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("t2m=30", "t2m=30C"),
        ("msl=1000", "msl=1000hPa"),
        ("tp=5", "tp=5mm"),
        ("z500=5500", "z500=5500m"),
        ("t2m=30mm", "K, C, F"),
        ("t2m=300C", "never"),
        ("t2m>30", "VARIABLE=VALUE"),
        ("tp=2,5mm", "2.5mm"),
        ("ozone=3ppm", "ozone=3"),
    ],
)
def test_a_threshold_that_cannot_be_is_refused(text, remedy):
    with pytest.raises(UserError, match=remedy):
        Threshold.parse(text)


def test_the_probability_is_the_share_of_members_strictly_above():
    members = np.array([[0.004, 0.1], [0.005, np.nan], [0.006, 0.1], [0.007, 0.1]], np.float32)
    np.testing.assert_array_equal(Threshold.parse("tp=5mm").probability(members), [0.5, np.nan])
