"""One scenario of the built-in shop, and the calls that bear on it."""

KETTLE = "shop-kettle-return"
ORDER = "#W2353920"
FIND = ("find_user_id_by_email", {"email": "marnie@example.com"})
LOOK = ("get_order_details", {"order_id": ORDER})
RETURN = (
    "return_delivered_order_items",
    {"order_id": ORDER, "item_ids": ["4807111269"], "payment_method_id": "credit_card_8941831"},
)


def open_shop(site, **changes):
    """Named like the other tests' study, so that their links lead to it."""
    usual = {"built_in": "customer-service", "name": "persuasion", "scenarios": [{"name": KETTLE}]}
    return site.open_study(**usual | changes)


def customer(site):
    person = site.person().consent()
    person.submit(**{one.name: one.answer for one in site.protocol().comprehension})
    return person


def ratings(site):
    survey = site.protocol().survey
    return {one.name: str(one.answer or 5) for one in survey if one.kind == "likert"}
