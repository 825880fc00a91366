import json

from tests.support.cli import sim2human


def game(name, answers, *moves):
    messages = [dict(zip(("role", "content"), move.split(" ", 1), strict=True)) for move in moves]
    return json.dumps({"id": name, "answers": answers, "messages": messages})


def test_the_askers_last_answer_is_scored_less_the_searches(tmp_path):
    lines = [
        game(
            "both",
            ["New York", "NYC"],
            "asker #ASK Where?",
            "helper #SEARCH where",
            "helper #SEARCH where else",
            "helper #ANSWER NYC",
            "asker #ANSWER Boston",
            "asker #HEDGE in New York",
        ),
        game(2, ["Paris"], "helper #SEARCH x", "helper #ANSWER Paris", "asker Paris, #ANSWER"),
        game("year", 1969.0, "asker #ANSWER 1969."),
        game("bad", [], "asker #ANSWER x"),
        game("who", ["x"], "user #ANSWER x"),
    ]
    (path := tmp_path / "games.jsonl").write_text("\n".join(lines))

    result = sim2human("score", "qa", path, "--json")
    dearer = sim2human("score", "qa", path, "--search-cost", 0.1)

    assert list(map(json.loads, result.stdout.splitlines())) == [
        {"id": "both", "f1": 0.8, "searches": 2, "reward": 0.78},
        {"id": 2, "f1": 0, "searches": 1, "reward": -0.01},
        {"id": "year", "f1": 1, "searches": 0, "reward": 1},
    ]
    assert result.status == 1
    for notice in ("Line 4: Give `answers`", "Line 5: Message 1", "1 message began with no action"):
        assert notice in result.stderr
    assert "F1 0.600, 1.00 searches a question, reward 0.500" in dearer.stdout
