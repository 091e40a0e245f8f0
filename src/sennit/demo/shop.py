"""Keeps the shop's own database, which stands in for an order system and a payment provider."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from sennit import Private, SennitError, Setting, deps
from sennit.demo.order_numbers import orders_named, shape
from sennit.errors import UsageError

Action = Literal["refund", "cancel", "exchange"]
OrderId = Annotated[str, Field(title="Order number")]
CustomerId = Annotated[str, Field(title="Customer")]

SHOP: Setting[str] = Setting("desk_shop", "")
"""This setting holds the shop's path, for a worker that was given no deps."""

_APPLICATION_ID = 0x53484F50  # "SHOP"
_TABLES = (
    "CREATE TABLE orders (id TEXT PRIMARY KEY COLLATE NOCASE, customer_id TEXT, placed TEXT, total TEXT,"
    " warning TEXT, flaw TEXT, shape TEXT)",
    "CREATE INDEX by_customer ON orders (customer_id)",
    "CREATE INDEX by_shape ON orders (shape)",
    # One row an order, whatever the action: a refund and then a cancellation cannot both pay.
    "CREATE TABLE settlements (order_id TEXT PRIMARY KEY COLLATE NOCASE, action TEXT, amount TEXT,"
    " idempotency_key TEXT UNIQUE)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
)


class ShopError(SennitError):
    """The shop's database cannot be read or written."""


class Refused(SennitError):
    """The shop turned a claim down, and changed nothing."""


class Receipt(BaseModel):
    """The shop's record of how an order was settled."""

    order_id: OrderId
    action: Action
    amount: Decimal


class Order(BaseModel):
    """One invoice of a customer's, with its receipt if it has been settled."""

    id: OrderId
    customer_id: CustomerId
    placed: str
    total: Decimal
    warning: Annotated[str, Private("staff")] = ""
    """This says why staff should look before it is paid out."""
    flaw: Annotated[str, Private("staff")] = ""
    """This says why its total cannot be trusted."""
    receipt: Receipt | None = None
    named: bool = Field(default=False, title="Named by the customer")
    """This is true if the ticket named the order."""


class Claim(BaseModel):
    """A request to settle an order, which the customer confirms and staff may have to approve."""

    action: Action
    order_id: OrderId
    customer_id: CustomerId
    amount: Decimal
    warning: Annotated[str, Private("staff")] = ""
    note: Annotated[str, Private("staff"), Field(title="Advisers' note")] = ""
    """The advisers write this note for staff."""


class Shop:
    """The shop keeps the orders and their settlements in a SQLite file."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).resolve()

    def stock(self, orders: Iterable[Order]) -> None:
        """Add or update orders, making the database if there is none. What was settled stays settled."""
        with self._open("rwc") as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _TABLES:
                    db.execute(statement)
            elif db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise ShopError(
                    f"{self.path} is not the desk's shop, and was left as it is. Use another store."
                )
            rows = (
                (o.id, o.customer_id, o.placed, str(o.total), o.warning, o.flaw, shape(o.id)) for o in orders
            )
            db.executemany("INSERT OR REPLACE INTO orders VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def orders(self, customer_id: str) -> list[Order]:
        """Return a customer's orders, oldest first. An invoice with no customer is nobody's."""
        with self._open("ro") as db:
            rows = db.execute(
                "SELECT * FROM orders WHERE customer_id = ? AND customer_id != ''", [customer_id]
            )
            return sorted((Order(**row, receipt=_receipt(db, row["id"])) for row in rows), key=placement_key)

    def find(self, customer_id: str, order_id: str, message: str, earlier: str = "") -> Order | None:
        """Return the customer's order that is named, or else the `earlier` one, or else their latest."""
        own = {order.id.upper(): order for order in self.orders(customer_id)}
        with self._open("ro") as db:
            query = "SELECT 1 FROM orders WHERE shape = ?"
            named = orders_named(order_id, message, lambda like: bool(db.execute(query, [like]).fetchone()))
        if not named:
            return own.get(earlier.upper()) or next(reversed(own.values()), None)
        order = own.get(named.pop())
        return order.model_copy(update={"named": True}) if order and not named else None

    def settle(self, action: Action, claim: Claim, idempotency_key: str) -> Receipt:
        """Settle an order, and return its one receipt. If it was settled before, that is the earlier one."""
        with self._open("rw") as db:
            query = "SELECT total FROM orders WHERE id = ? AND customer_id = ?"
            order = db.execute(query, [claim.order_id, claim.customer_id]).fetchone()
            if order is None or not 0 < claim.amount <= Decimal(order["total"]):
                raise Refused(f"The shop has no order {claim.order_id} of this customer's for that amount.")
            row = (
                claim.order_id,
                action,
                "0" if action == "exchange" else str(claim.amount),
                idempotency_key,
            )
            db.execute("INSERT OR IGNORE INTO settlements VALUES (?, ?, ?, ?)", row)
            if (receipt := _receipt(db, claim.order_id)) is None:
                raise Refused(f"The key {idempotency_key} has settled another order.")
            return receipt

    @contextmanager
    def _open(self, mode: Literal["ro", "rw", "rwc"]) -> Iterator[sqlite3.Connection]:
        """Open a transaction. Only `stock` makes the file, so a lost shop is an error, not an empty shop."""
        # Even a reader opens it for writing, to roll back what a killed process left half done.
        uri = f"{self.path.as_uri()}?mode={'rwc' if mode == 'rwc' else 'rw'}"
        try:
            with closing(sqlite3.connect(uri, uri=True, timeout=10, isolation_level=None)) as db, db:
                db.row_factory = sqlite3.Row
                db.execute("BEGIN" if mode == "ro" else "BEGIN IMMEDIATE")
                yield db
        except sqlite3.Error as error:
            fix = "Check that it is there, and that this user may write to it."
            raise ShopError(f"The shop's database {self.path} cannot be used: {error}. {fix}") from error


async def shop_path() -> str:
    try:
        return str(deps(Shop).path)
    except UsageError:
        if path := await SHOP():
            return path
        raise


def shop_of_run(recorded: str) -> Shop:
    """Return the shop in the deps, or the recorded one in a process with none, such as `sennit answer`."""
    try:
        return deps(Shop)
    except UsageError:
        if not recorded:
            raise
        return Shop(recorded)


def placement_key(order: Order) -> tuple[str, str]:
    """Return the key that sorts orders, oldest first. Within one minute, the higher number is later."""
    return order.placed, re.sub(r"\d+", lambda digits: digits[0].zfill(30), order.id)


def _receipt(db: sqlite3.Connection, order_id: str) -> Receipt | None:
    row = db.execute("SELECT * FROM settlements WHERE order_id = ?", [order_id]).fetchone()
    return Receipt(**row) if row else None
