import hashlib

import pytest

from study.common.files import digest, new_folder


def test_a_digest_is_the_sha256_of_compact_json_with_sorted_keys():
    expected = hashlib.sha256('{"a":[1,"é"],"b":null}'.encode()).hexdigest()

    assert digest({"b": None, "a": (1, "é")}) == expected


@pytest.mark.parametrize("exists", [False, True])
def test_a_new_folder_is_filled_only_when_its_block_ends(tmp_path, exists):
    target = tmp_path / "out"
    if exists:
        target.mkdir()

    with new_folder(target) as draft:
        (draft / "result").touch()
        assert not (target / "result").exists()

    assert sorted(tmp_path.rglob("*")) == [target, target / "result"]


def test_a_failed_block_leaves_nothing(tmp_path):
    def fail_half_way():
        with new_folder(tmp_path / "out") as draft:
            (draft / "result").touch()
            raise InterruptedError

    with pytest.raises(InterruptedError):
        fail_half_way()

    assert list(tmp_path.iterdir()) == []
