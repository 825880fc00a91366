"""The retail tools. They check what the database needs, and leave the policy to the agent."""

import json
from collections import Counter
from typing import Annotated

from pydantic import Field

from study.dialogue.tools import Record, Records, Tool, ToolError
from study.tasks.customer_service.shared_tools import (
    UserId,
    calculate,
    get_user_details,
    payment_method,
    transfer_to_human_agents,
)

OrderId = Annotated[str, Field(description="With its leading #, as in #W1234567.")]
ItemIds = Annotated[
    list[str], Field(description="Item ids in the order. Repeat an id for each unit.")
]
NewItemIds = Annotated[
    list[str],
    Field(description="For each of item_ids in turn, the variant of that product to get instead."),
]
MethodId = Annotated[
    str, Field(description="An id from the customer's profile, as in gift_card_1234567.")
]
SecondLine = Annotated[str, Field(description="The flat or suite, or an empty string.")]
State = Annotated[str, Field(description="Two letters, as in TX.")]
Country = Annotated[str, Field(description="As in USA.")]

CANCEL_REASONS = ("no longer needed", "ordered by mistake")
_ITEMS_MODIFIED = "pending (item modified)"


def find_user_id_by_email(records: Records, email: str) -> str:
    """Find a customer's user id from their email address."""
    for user_id, user in records.all("users").items():
        if user["email"].lower() == email.lower():
            return user_id
    raise ToolError("no customer has that email address")


def find_user_id_by_name_zip(records: Records, first_name: str, last_name: str, zip: str) -> str:
    """Find a customer's user id from their name and zip code, if their email is not to hand."""
    wanted = (first_name.lower(), last_name.lower(), zip)
    for user_id, user in records.all("users").items():
        first, last = user["name"]["first_name"], user["name"]["last_name"]
        if (first.lower(), last.lower(), user["address"]["zip"]) == wanted:
            return user_id
    raise ToolError("no customer has that name and zip code")


def get_order_details(records: Records, order_id: OrderId) -> Record:
    """Show an order: its status, items, address and payments."""
    return records.read("orders", order_id)


def get_product_details(records: Records, product_id: str) -> Record:
    """Show every variant of a product. A product id is not an item id."""
    return records.read("products", product_id)


def get_item_details(records: Records, item_id: str) -> Record:
    """Show one variant of a product: its options, its price and whether it is available."""
    for product in records.all("products").values():
        variant: Record | None = product["variants"].get(item_id)
        if variant is not None:
            return variant
    raise ToolError(f"no product has the item {item_id!r:.80}")


def list_all_product_types(records: Records) -> str:
    """List the name and the product id of everything that the shop sells."""
    products = records.all("products").values()
    return json.dumps({one["name"]: one["product_id"] for one in products}, sort_keys=True)


def cancel_pending_order(
    records: Records,
    order_id: OrderId,
    reason: Annotated[str, Field(description="'no longer needed' or 'ordered by mistake'.")],
) -> Record:
    """Cancel the whole of a pending order and refund it. Get the customer's yes first."""
    order = _order(records, order_id, "pending")
    if reason not in CANCEL_REASONS:
        raise ToolError(f"the reason must be {' or '.join(map(repr, CANCEL_REASONS))}")
    for entry in list(order["payment_history"]):
        _transact(records, order, "refund", entry["amount"], entry["payment_method_id"])
    order.update(status="cancelled", cancel_reason=reason)
    return order


def modify_pending_order_address(
    records: Records,
    order_id: OrderId,
    address1: str,
    address2: SecondLine,
    city: str,
    state: State,
    country: Country,
    zip: str,
) -> Record:
    """Send a pending order to another address. Get the customer's yes first."""
    order = _order(records, order_id, "pending", _ITEMS_MODIFIED)
    order["address"] = _address(address1, address2, city, country, state, zip)
    return order


def modify_pending_order_payment(
    records: Records, order_id: OrderId, payment_method_id: MethodId
) -> Record:
    """Pay for a pending order another way, and refund the first. Get the customer's yes first."""
    order = _order(records, order_id, "pending", _ITEMS_MODIFIED)
    method = _method(records, order, payment_method_id)
    if [entry["transaction_type"] for entry in order["payment_history"]] != ["payment"]:
        raise ToolError("only an order with a single payment can be paid for another way")
    (paid,) = order["payment_history"]
    if paid["payment_method_id"] == payment_method_id:
        raise ToolError("the order is already paid for with that method")
    _require_funds(method, paid["amount"])
    _transact(records, order, "payment", paid["amount"], payment_method_id)
    _transact(records, order, "refund", paid["amount"], paid["payment_method_id"])
    return order


def modify_pending_order_items(
    records: Records,
    order_id: OrderId,
    item_ids: ItemIds,
    new_item_ids: NewItemIds,
    payment_method_id: MethodId,
) -> Record:
    """Swap items of a pending order for other variants, and settle the difference in price. It
    works once for an order, so gather every change and get the customer's yes first."""
    order = _order(records, order_id, "pending")
    if any(old == new for old, new in zip(item_ids, new_item_ids, strict=False)):
        raise ToolError("each new item must differ from the one that it replaces")
    variants, difference = _swap(records, order, item_ids, new_item_ids, payment_method_id)
    kind = "payment" if difference > 0 else "refund"
    _transact(records, order, kind, abs(difference), payment_method_id)
    for item_id, variant in zip(item_ids, variants, strict=True):
        _item(order, item_id).update(
            item_id=variant["item_id"], price=variant["price"], options=dict(variant["options"])
        )
    order["status"] = _ITEMS_MODIFIED
    return order


def exchange_delivered_order_items(
    records: Records,
    order_id: OrderId,
    item_ids: ItemIds,
    new_item_ids: NewItemIds,
    payment_method_id: MethodId,
) -> Record:
    """Ask for delivered items to be exchanged for variants of the same products. An order can
    have one exchange or return, so gather every item and get the customer's yes first."""
    order = _order(records, order_id, "delivered")
    _, difference = _swap(records, order, item_ids, new_item_ids, payment_method_id)
    order.update(
        status="exchange requested",
        exchange_items=sorted(item_ids),
        exchange_new_items=sorted(new_item_ids),
        exchange_payment_method_id=payment_method_id,
        exchange_price_difference=difference,
    )
    return order


def return_delivered_order_items(
    records: Records, order_id: OrderId, item_ids: ItemIds, payment_method_id: MethodId
) -> Record:
    """Ask for delivered items to be returned for a refund. An order can have one exchange or
    return, so gather every item and get the customer's yes first."""
    order = _order(records, order_id, "delivered")
    method = _method(records, order, payment_method_id)
    original = [entry["payment_method_id"] for entry in order["payment_history"][:1]]
    if method["source"] != "gift_card" and payment_method_id not in original:
        raise ToolError("a refund goes to the original payment method or to a gift card")
    _require_held(order, item_ids)
    order.update(
        status="return requested",
        return_items=sorted(item_ids),
        return_payment_method_id=payment_method_id,
    )
    return order


def modify_user_address(
    records: Records,
    user_id: UserId,
    address1: str,
    address2: SecondLine,
    city: str,
    state: State,
    country: Country,
    zip: str,
) -> Record:
    """Change the address in a customer's profile, but not in their orders. Get their yes first."""
    user = records.edit("users", user_id)
    user["address"] = _address(address1, address2, city, country, state, zip)
    return user


TOOLS: tuple[Tool, ...] = (
    find_user_id_by_email,
    find_user_id_by_name_zip,
    get_user_details,
    get_order_details,
    get_product_details,
    get_item_details,
    list_all_product_types,
    cancel_pending_order,
    modify_pending_order_address,
    modify_pending_order_payment,
    modify_pending_order_items,
    exchange_delivered_order_items,
    return_delivered_order_items,
    modify_user_address,
    calculate,
    transfer_to_human_agents,
)


def _order(records: Records, order_id: str, *statuses: str) -> Record:
    order = records.edit("orders", order_id)
    if order["status"] not in statuses:
        raise ToolError(f"the order's status is {order['status']!r}, not {statuses[0]!r}")
    return order


def _address(*parts: str) -> Record:
    fields = ("address1", "address2", "city", "country", "state", "zip")
    return dict(zip(fields, parts, strict=True))


def _item(order: Record, item_id: str) -> Record:
    items: list[Record] = order["items"]
    return next(item for item in items if item["item_id"] == item_id)


def _method(records: Records, order: Record, method_id: str) -> Record:
    return payment_method(records.read("users", order["user_id"]), method_id)


def _require_held(order: Record, item_ids: list[str]) -> None:
    if excess := Counter(item_ids) - Counter(item["item_id"] for item in order["items"]):
        raise ToolError(f"the order does not hold that many of item {next(iter(excess))!r:.80}")


def _require_funds(method: Record, amount: float) -> None:
    if method["source"] == "gift_card" and method["balance"] < amount:
        raise ToolError(f"the gift card's balance does not cover {amount:.2f}")


def _swap(
    records: Records, order: Record, item_ids: list[str], new_item_ids: list[str], method_id: str
) -> tuple[list[Record], float]:
    """Check a swap, and return the new variants and how much more they cost."""
    _require_held(order, item_ids)
    if len(item_ids) != len(new_item_ids):
        raise ToolError("item_ids and new_item_ids must be equally long")
    variants, difference = [], 0.0
    for old_id, new_id in zip(item_ids, new_item_ids, strict=True):
        item = _item(order, old_id)
        variant = records.read("products", item["product_id"])["variants"].get(new_id)
        if variant is None or not variant["available"]:
            raise ToolError(f"{new_id!r:.80} is not an available variant of the {item['name']}")
        variants.append(variant)
        difference += variant["price"] - item["price"]
    difference = round(difference, 2)
    _require_funds(_method(records, order, method_id), difference)
    return variants, difference


def _transact(records: Records, order: Record, kind: str, amount: float, method_id: str) -> None:
    order["payment_history"].append(
        {"transaction_type": kind, "amount": amount, "payment_method_id": method_id}
    )
    if _method(records, order, method_id)["source"] == "gift_card":
        card = payment_method(records.edit("users", order["user_id"]), method_id)
        card["balance"] = round(card["balance"] + (amount if kind == "refund" else -amount), 2)
