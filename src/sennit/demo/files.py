"""Reads tickets and invoice lines from files. A bad row is reported, and the others are used."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from pathlib import Path

from sennit.demo.shop import Order, placement_key
from sennit.errors import InvalidValue
from sennit.tables import (
    DecimalMark,
    Row,
    date_order,
    decimal_mark,
    identifier,
    number,
    parse_date,
    read_rows,
)

Report = Callable[[str], None]

MAX_ID = 100
_MAX_NUMBER = 10**10
_SHORT_YEAR = re.compile(r"^((?!\d{4})\w+[-/., ]+\w+[-/., ]+)(\d\d)(?![\d:])")


@dataclass(frozen=True)
class IncomingTicket:
    """This is a ticket as it arrives."""

    ticket_id: str
    customer_id: str
    message: str
    order_id: str = ""
    place: str = ""


@dataclass(frozen=True)
class _Line:
    row: Row
    customer_id: str
    item: str
    amount: Decimal = Decimal(0)
    dates: tuple[datetime, ...] = ()
    """The date is read day first and month first. There is none if the row is bad."""


def read_tickets(path: Path, encoding: str, report: Report) -> list[IncomingTicket]:
    tickets: dict[str, IncomingTicket] = {}
    columns = ("ticket_id", "customer_id", "message")
    for row in read_rows(path, columns=columns, optional=["order_id"], encoding=encoding):
        if row.problem:
            report(row.problem)
            continue
        try:
            ticket = _ticket(row)
        except InvalidValue as error:
            report(f"{row.place}: {error}")
            continue
        if (first := tickets.setdefault(ticket.ticket_id, ticket)) is not ticket:
            report(f"{row.place}: ticket {first.ticket_id!r} is at {first.place} too. Give it its own id.")
    return list(tickets.values())


def _ticket(row: Row) -> IncomingTicket:
    ticket_id, message = _id(row, "ticket_id"), row.values["message"]
    if not ticket_id:
        raise InvalidValue("the ticket_id is empty. Give the ticket an id.")
    if not isinstance(message, str) or not message.strip():
        raise InvalidValue(f"the message of {ticket_id!r} is empty, or not text. Add it, or remove the row.")
    message = unicodedata.normalize("NFC", message.strip())
    return IncomingTicket(ticket_id, _id(row, "customer_id"), message, _id(row, "order_id"), row.place)


def _id(row: Row, column: str) -> str:
    text = identifier(row.values.get(column))
    if len(text) > MAX_ID or not text.isprintable():
        raise InvalidValue(
            f"the {column} {text!r:.40} is not an id. Give up to {MAX_ID} characters on a line."
        )
    if column != "ticket_id" and re.fullmatch(r"[1-9]\d{0,2}([. ']\d{3})+", text):  # Grouped as a number.
        return re.sub(r"\D", "", text)
    return "" if text.upper() in ("NULL", "NAN", "NONE", "N/A", "#N/A", "NA", "-") else text


def read_orders(path: Path, encoding: str, report: Report) -> list[Order]:
    """Read one order for each invoice. Credit notes, and invoices with no customer, are not orders."""
    columns = ("InvoiceNo", "Quantity", "InvoiceDate", "UnitPrice", "CustomerID")
    rows = read_rows(path, columns=columns, optional=["StockCode"], encoding=encoding)
    invoices: defaultdict[str, list[_Line]] = defaultdict(list)
    mark, unread = decimal_mark(row.values.get("UnitPrice") for row in rows), []
    for row in rows:
        try:
            if row.problem or not (invoice := _id(row, "InvoiceNo")):
                raise InvalidValue("the InvoiceNo is empty. Add it, or remove the row.")
            line = _Line(row, _id(row, "CustomerID"), str(row.values.get("StockCode", "")))
        except InvalidValue as error:
            report(row.problem or f"{row.place}: {error}")
            unread.append(row)
            continue
        try:
            line = replace(
                line, amount=_amount(row, mark), dates=_dates(str(row.values["InvoiceDate"]).strip())
            )
        except InvalidValue as error:
            report(f"{row.place}: {error}")
        invoices[invoice].append(line)
    if unread:
        # Such a row has no cells, but its text may still show which invoice has lost a line.
        texts = path.read_text(encoding).split("\n")
        for row in unread:
            for invoice in invoices.keys() & re.findall(r"[\w-]+", texts[row.line - 1]):
                invoices[invoice].append(_Line(row, "", ""))
    if not (orders := _dated_orders(invoices, report)):
        report(f"{path} has no invoice with a customer and a total above zero, so it adds no orders.")
    return orders


def _amount(row: Row, mark: DecimalMark | None) -> Decimal:
    amount = Decimal(1)
    for column in ("Quantity", "UnitPrice"):
        try:
            value = number(row.values[column], decimal=mark)
        except InvalidValue as error:
            raise InvalidValue(f"in {column}, {error}") from None
        if abs(value) >= _MAX_NUMBER:
            raise InvalidValue(f"the {column} {value} is too large. Give less than {_MAX_NUMBER:,}.")
        amount *= value
    return amount


@lru_cache(maxsize=1024)
def _dates(cell: str) -> tuple[datetime, ...]:
    """Return a date read day first and month first, which differ only for the likes of 01/12/2011."""
    if re.fullmatch(r"\d{5}([.,]\d+)?", cell):  # A spreadsheet's count of days.
        return (datetime(1899, 12, 30) + timedelta(seconds=round(float(cell.replace(",", ".")) * 86400)),) * 2
    text = _with_century(cell)
    try:
        return _in_utc(parse_date(text, order="dmy")), _in_utc(parse_date(text, order="mdy"))
    except (InvalidValue, OverflowError) as error:
        raise InvalidValue(f"in InvoiceDate, {error}") from None


def _with_century(cell: str) -> str:
    """Give a year of two digits its century. That is safe here, since an invoice is never old."""
    return _SHORT_YEAR.sub(lambda match: f"{match[1]}{datetime.strptime(match[2], '%y').year}", cell)


def _in_utc(day: date) -> datetime:
    if not isinstance(day, datetime):
        return datetime(day.year, day.month, day.day)
    return day.astimezone(UTC).replace(tzinfo=None) if day.tzinfo else day


def _dated_orders(invoices: dict[str, list[_Line]], report: Report) -> list[Order]:
    """Build the orders. An ambiguous date is refused only if it decides a customer's latest order."""
    lines = [line for its_lines in invoices.values() for line in its_lines if line.dates]
    # A date such as 13/12/2011 shows which way round the whole file is written.
    if shown := date_order(_with_century(str(line.row.values["InvoiceDate"]).strip()) for line in lines):
        return _orders(invoices, ("dmy", "mdy").index(shown), report)
    orders, others = _orders(invoices, 0, report), _orders(invoices, 1, lambda _: None)
    latest = _latest_by_customer(others)
    for customer_id, order_id in _latest_by_customer(orders).items():
        if latest[customer_id] != order_id:
            both = invoices[order_id] + invoices[latest[customer_id]]
            row = next(line.row for line in both if len(set(line.dates)) > 1)
            raise InvalidValue(
                f"{row.place}: the InvoiceDate {row.values['InvoiceDate']!r} may have the day or the month "
                f"first, and {customer_id}'s latest order depends on it. Write dates like 2011-12-01."
            )
    return [
        a.model_copy(update={"warning": a.warning or b.warning}) for a, b in zip(orders, others, strict=True)
    ]


def _latest_by_customer(orders: list[Order]) -> dict[str, str]:
    return {order.customer_id: order.id for order in sorted(orders, key=placement_key)}


def _orders(invoices: dict[str, list[_Line]], way: int, report: Report) -> list[Order]:
    orders = []
    credits: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for invoice, lines in invoices.items():
        owned = [line for line in lines if line.customer_id]
        if not owned:
            continue
        # With no date it counts as the latest, so that an older order is not taken in its place.
        placed = str(min((line.dates[way] for line in lines if line.dates), default=datetime.max))
        total = sum((line.amount for line in lines), Decimal(0)).quantize(Decimal("0.01"), ROUND_HALF_UP)
        flaw = next((f"The invoice has a bad row: {line.row.place}." for line in lines if not line.dates), "")
        if stranger := next((line for line in owned if line.customer_id != owned[0].customer_id), None):
            report(flaw := f"{stranger.row.place}: invoice {invoice} has two customers. Correct one of them.")
        if total < 0:
            for line in owned:
                credits[line.customer_id, line.item].append((placed, invoice))
        elif total or flaw:
            orders.append(
                Order(id=invoice, customer_id=owned[0].customer_id, placed=placed, total=total, flaw=flaw)
            )
    for order in orders:
        # A credit note does not name its invoice. One for the same goods may have repaid part of this order.
        notes = (note for line in invoices[order.id] for note in credits[order.customer_id, line.item])
        if later := sorted({invoice for placed, invoice in notes if placed >= order.placed}):
            order.warning = f"Credit note {', '.join(later)} may have repaid part of this order."
    return orders
