"""Finds the order numbers in a message. It goes by their form, never by whether the order exists."""

import re
import unicodedata
from collections.abc import Callable

_WORD = re.compile(r"[A-Z0-9]+(?:[-_/.,:][A-Z0-9]+)*")
_LABEL = re.compile(
    r"(\b(ORDER|INVOICE)\W{0,3}((NUMBER|NUM|NO|ID)\W{0,3})?(IS )?|(订单|訂單|单号|單號)[号號是为: ]{0,3}|#)$"
)
_GLUED_LABEL = re.compile(r"\b(ORDER|INVOICE|ID|NO)[.:]?(?=\d)")
_MONEY_BEFORE = re.compile(r"([$£€¥₹]|\b(RS|USD|GBP|EUR|INR|RMB)\.?) ?$")
_MONEY_AFTER = re.compile(r" ?([$£€¥₹元块]|(RS|USD|GBP|EUR|INR|RMB|DOLLARS|POUNDS|EUROS|RUPEES|YUAN)\b)")
_DATE_OR_AMOUNT = re.compile(
    r"\d{1,4}([-/.:]\d{1,2}){1,2}(\d\d)?|\d+(ST|ND|RD|TH|K?G|ML|[CM]M|PCS)|[\d,]+\.\d+"
)


def shape(order_id: str) -> str:
    """Return the form of an order's id, with a zero for each digit: `A-1042` gives `A-0000`."""
    return re.sub(r"\d", "0", order_id.upper())


def orders_named(order_id: str, message: str, is_shape: Callable[[str], bool]) -> set[str]:
    """Return the ids that a ticket names, in capitals. `is_shape` says whether the shop uses a form."""
    text = _GLUED_LABEL.sub(r"\1 ", unicodedata.normalize("NFKC", message).upper())
    # A full stop or comma with no space after it, as in "1042,please", does not join two words.
    text = re.sub(r"(?<=\d)[.,:](?=[A-Z]|\d{4})|(?<=[A-Z])[.,:](?=\w)", " ", text)
    clear, possible = {order_id.upper().lstrip("#")} - {""}, set()
    for found in _WORD.finditer(text):
        word = re.sub(r"^(\d{4,})\.0$", r"\1", found[0])
        before = text[max(found.start() - 30, 0) : found.start()]
        if "0" not in shape(word) or _MONEY_BEFORE.search(before) or _MONEY_AFTER.match(text, found.end()):
            continue
        labelled = _LABEL.search(before)
        if (labelled or len(word) >= 4) and is_shape(shape(word)):
            clear.add(word)
        elif _DATE_OR_AMOUNT.fullmatch(word):
            continue
        elif labelled and len(word) >= 3:  # "my order 2 days ago" names none.
            clear.add(word)
        elif re.fullmatch(r"[A-Z]{0,4}-?\d{5,9}", word):  # A mistyped number, or else a postcode.
            possible.add(word)
    return clear or possible
