from tests.support.protocols import protocol_data


def test_only_a_card_with_made_up_details_asks_people_not_to_use_their_own(site):
    site.open_study(scenarios=[{"name": "views", "brief": "Say what you think of charities."}])
    service = protocol_data(site.model_url, built_in="customer-service")
    site.open_study(**service | {"name": "service", "comprehension": [], "questionnaire": []})

    own_views = site.person().reach_chat()
    customer = site.person(site.link(study="service")).consent()
    customer.submit()

    assert own_views.page.select_one(".brief-body").text.strip() == (
        "Say what you think of charities."
    )
    assert "Use them, and never your own." in customer.page.select_one(".brief-body").text
