from tests.support.panel import create, play, two_arms


def test_a_panel_is_played_by_endpoints_that_have_a_preset(site, stand_in):
    data = two_arms(stand_in.url)
    for one in (*data["arms"], *data["panel"]["simulators"]):
        one["endpoint"]["provider"] = "llama.cpp"
    create(site, data)

    assert "4 of 4 scored" in play(site).text
    assert {body["repeat_penalty"] for body in stand_in.bodies} == {1}
