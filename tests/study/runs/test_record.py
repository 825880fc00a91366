import pytest

from study.common.errors import UserError
from study.runs.record import RunRecord
from tests.support.receipt_runs import planted, records


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"step": 1}\n{"step": 2, "rew', "line 2 is not a whole JSON object"),
        (b"[1]", "line 1: it is not a JSON object"),
        (b'{"reward": 0.5}', "line 1: step is missing"),
        (b'{"step": 1, "reward": "0,5"}', "line 1: reward can't be '0,5'"),
        (b'{"step": 1, "entropy": true}', "line 1: entropy can't be True"),
        (b'{"step": 1, "stop_reasons": {"finished": -1}}', "stop_reasons.finished can't be -1"),
        (b'{"step": 1}\n\n{"step": 1}', "line 3 has step 1, after step 1"),
        (b'{"step": 1, "note": "caf\xe9"}', "it is not UTF-8 text"),
    ],
)
def test_damaged_metrics_are_refused_with_the_line(tmp_path, content, cause):
    (planted(tmp_path / "a") / "metrics.jsonl").write_bytes(content)

    with pytest.raises(UserError, match=r"metrics.jsonl is damaged .*Restore") as error:
        records(tmp_path / "a")

    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"checkpoints": []}, "it must list its checkpoints"),
        ({"checkpoints.1.step": 99}, "in order of step"),
        ({"selected_step": 7}, "the selected step, 7, has no checkpoint"),
        ({"compute.seconds": -1}, "compute.seconds is negative"),
        ({"recipe.seed": "0"}, "recipe.seed can't be '0'"),
        ({"recipe.update.kl": float("nan")}, "NaN"),
    ],
)
def test_a_manifest_that_contradicts_itself_is_refused(tmp_path, changes, cause):
    with pytest.raises(UserError, match=r"manifest.json is damaged") as error:
        records(planted(tmp_path / "a", changes))

    assert cause in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_diverged_step_saved_on_windows_is_read_and_can_be_stored(tmp_path, encoding):
    text = '{"step": 1, "kl": NaN, "new": [1e999]}\r\n{"step": 2, "kl": 0.5}\r\n'
    (planted(tmp_path / "a") / "metrics.jsonl").write_bytes(text.encode(encoding))

    [record] = records(tmp_path / "a")

    assert record.metrics == ({"step": 1, "kl": None, "new": [None]}, {"step": 2, "kl": 0.5})
    assert RunRecord.model_validate_json(record.model_dump_json()) == record
