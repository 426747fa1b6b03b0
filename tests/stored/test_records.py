from pathlib import Path

from csteer.files import read_json
from csteer.vectors import VectorSet

STORED = Path(__file__).parent / "format-1"


def test_stored_records_lose_nothing_when_read_and_written_again():
    vector_set = VectorSet.open(STORED, STORED / "verdict.json")
    assert vector_set.verdict.to_json().items() >= read_json(STORED / "verdict.json").items()
    assert vector_set.provenance.to_json()["model"].items() >= read_json(STORED / "vectors.json")["model"].items()
    assert vector_set.verdict.arms["random"].won == 5 and vector_set.plans["choices"][0].layer == 3
