"""A version's temperatures shape the probabilities of its choices."""

import json

import numpy as np
import pytest

from csteer import load
from tests.made_up_versions import REGIONS, make_version, picture


@pytest.fixture
def calibrated(tiny_model, tmp_path):
    folder = make_version(tmp_path, tiny_model(), "pooled")
    stored = json.loads((folder / "verdict.json").read_text())

    def with_temperatures(**temperatures):
        (folder / "verdict.json").write_text(json.dumps(stored | temperatures))
        return load(folder)

    return with_temperatures


@pytest.mark.parametrize(("count", "of_many", "used"), [(26, 0.5, 2), (27, 0.5, 0.5), (27, None, 2)])
def test_the_number_of_choices_picks_the_temperature(calibrated, count, of_many, used):
    choices = [f"Kind {number}" for number in range(count)]
    raw, shares = (
        np.array([*model.ask(picture(), "What is [1]?", choices, REGIONS).probabilities.values()])
        for model in (calibrated(), calibrated(temperature=2, temperature_of_many=of_many))
    )
    assert shares == pytest.approx(raw ** (1 / used) / sum(raw ** (1 / used)), rel=1e-4)


def test_versions_that_give_other_probabilities_are_not_taken_for_each_other(calibrated):
    pairs = [(1, None), (2, None), (2, 1), (1, 2)]
    assert len({calibrated(temperature=few, temperature_of_many=many).identity() for few, many in pairs}) == len(pairs)
