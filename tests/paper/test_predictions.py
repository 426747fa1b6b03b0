import pytest

from csteer.errors import UserError
from csteer.files import read_json, write_json
from csteer.judge import Grade
from csteer.paper.scoring import score_predictions
from tests.benchmark_files import write_blink, write_vip_bench
from tests.shared_data import DATA, needs_data

GAR, OUTPUTS = DATA / "gar-bench", DATA / "gar-bench/model_outputs"
VIDEO_MC = DATA / "inst-it/bench-outputs/video_mc_inference.json"


class ScriptedJudge:
    def __init__(self, *scores):
        self.scores = scores

    def score(self, cases):
        self.cases = cases
        return [Grade(score, "timed out" if score is None else "") for score in self.scores]


def counts(result):
    return result["correct"], result["total"]


def written(tmp_path, content):
    write_json(tmp_path / "predictions.json", content)
    return tmp_path / "predictions.json"


@needs_data
@pytest.mark.parametrize(
    ("dataset", "predictions", "data", "expected"),
    [
        ("gar-mc", "model_outputs/gar_8b_vqa.json", "gar-bench", (245, 424, 0)),
        ("gar-simple", "model_outputs/gar_8b_simple_eval.json", "gar-bench", (62, 97, 0)),
        ("gar-detailed", "model_outputs/gar_8b_detailed_eval.json", "gar-bench", (74, 107, 0)),
        ("inst-it-video-mc", "bench-outputs/video_mc_inference.json", "inst-it", (429, 1001, 1)),
        ("blink", "GPT4o/Relative_Reflectance.json", "blink", (50, 134, 0)),
        ("blink", "GPT4o/Relative_Depth.json", "blink", (92, 124, 0)),
        ("blink", "GPT4o/Functional_Correspondence.json", "blink", (53, 130, 0)),
    ],
)
def test_published_outputs_give_their_counts(dataset, predictions, data, expected):
    result = score_predictions(dataset, DATA / data / predictions, DATA / data, None)
    assert (*counts(result), result["unreadable"]) == expected
    assert not (result["unscored"] or result["missing"] or result["repeated"] or result["unknown"])


@needs_data
def test_gar_columns():
    by_category = score_predictions("gar-mc", OUTPUTS / "gar_8b_vqa.json", GAR, None)["by_category"]
    assert {name: counts(column) for name, column in by_category.items()} == {
        "CLR": (40, 69),
        "SHP": (34, 64),
        "TEX": (22, 29),
        "MAT": (19, 36),
        "POS": (28, 64),
        "NET": (36, 61),
        "REL": (66, 101),
    }


@needs_data
def test_the_datasets_key_outranks_the_answers_in_the_predictions(tmp_path):
    flattering = [record | {"answer": record["model_output"]} for record in read_json(OUTPUTS / "gar_8b_vqa.json")]
    assert counts(score_predictions("gar-mc", written(tmp_path, flattering[::-1]), GAR, None)) == (245, 424)


@needs_data
def test_only_answers_without_a_verdict_are_judged_and_with_markers(tmp_path):
    records = read_json(OUTPUTS / "gar_8b_simple_eval.json")
    records[0]["eval_result"] = "Error 503"
    judge = ScriptedJudge(0)
    assert counts(score_predictions("gar-simple", written(tmp_path, records), GAR, judge)) == (61, 97)
    assert [(case.truth, case.answer, case.rubric) for case in judge.cases] == [
        ("[1] is beside [0].", "[1] is beside [0].", "gar-simple")
    ]


@needs_data
@pytest.mark.parametrize(
    ("dataset", "predictions", "data", "message"),
    [
        ("gar-simple", OUTPUTS / "gar_8b_simple.json", GAR, "97 open answers.*kind: openai"),
        ("gar-mc", OUTPUTS / "gar_8b_simple.json", GAR, "answers no question of gar-mc"),
        ("gar-mc", OUTPUTS / "gar_8b_vqa.json", GAR / "typo", "does not exist"),
        ("gar-mc", VIDEO_MC, GAR, "has no image, model_output"),
        ("gar-mc", GAR / "SOURCE.md", GAR, "not valid JSON"),
        ("inst-it-image-mc", VIDEO_MC, DATA / "inst-it", "holds video predictions"),
        ("inst-it-video-oe", VIDEO_MC, DATA / "inst-it", "score it as inst-it-video-mc"),
        ("vip-bench", DATA / "vip-bench/vip-llava-7b-human.json", DATA / "vip-bench", "mucai/ViP-Bench"),
        ("scenes", VIDEO_MC, GAR, "choose one of gar-mc"),
    ],
)
def test_mistakes_name_their_cause(dataset, predictions, data, message):
    with pytest.raises(UserError, match=message):
        score_predictions(dataset, predictions, data, None)


def test_missing_repeated_and_unknown_predictions_are_reported(tmp_path):
    write_json(tmp_path / "val_answers.json", {f"val_Relative_Depth_{number}": "(B)" for number in (1, 2, 3)})
    replies = [(1, "(A)"), (1, "(B)"), (2, "Both look alike."), (9, "(B)")]
    records = [{"idx": f"val_Relative_Depth_{number}", "full_prediction": reply} for number, reply in replies]
    result = score_predictions("blink", written(tmp_path, {"val": records}), tmp_path, None)
    assert (*counts(result), result["unreadable"]) == (0, 3, 1)
    assert [result[kind] for kind in ("repeated", "missing", "unknown")] == [
        [f"val_Relative_Depth_{number}"] for number in (1, 3, 9)
    ]


def test_blinks_stored_letter_serves_where_the_rules_find_none(tmp_path):
    write_blink(tmp_path)
    record = {"idx": "val_Relative_Depth_1", "full_prediction": "The lower one.", "prediction": "(B)"}
    assert counts(score_predictions("blink", written(tmp_path, {"val": [record]}), tmp_path, None)) == (1, 1)


def test_a_failed_grade_is_no_score(tmp_path):
    records = [{"question_id": f"001-{n}", "model_prediction": "A cat.", "ground_truth": "A dog."} for n in range(10)]
    predictions = written(tmp_path, records)
    result = score_predictions("inst-it-image-oe", predictions, tmp_path, ScriptedJudge(None, *[0.5] * 9))
    assert (*counts(result), result["unscored"]) == (4.5, 9, 1)
    with pytest.raises(UserError, match=r"2 of 10 judge calls failed.*timed out"):
        score_predictions("inst-it-image-oe", predictions, tmp_path, ScriptedJudge(None, None, *[0.5] * 8))


def test_vip_tags_overlap(tmp_path):
    write_vip_bench(tmp_path)
    (tmp_path / "predictions.json").write_text('{"v1_0": "7", "v1_1": "8", "v1_1": "7"}')
    result = score_predictions("vip-bench", tmp_path / "predictions.json", tmp_path, ScriptedJudge(1, 0.2))
    assert {name: counts(column) for name, column in result["by_category"].items()} == {"MAT": (1, 1), "OCR": (1.2, 2)}
    assert result["repeated"] == ["v1_1"]
