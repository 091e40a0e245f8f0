"""What the tests of the console's forms serve."""

import os
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal
from uuid import uuid4

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from sennit import (
    END,
    LLM,
    START,
    Agent,
    ApprovalRequest,
    Graph,
    Private,
    Runtime,
    Setting,
    ask,
    effect,
    flow,
)
from sennit.agents import Guard

CHINESE = {"zh": {"Nights": "晚数", "Budget": "预算", "Cabin": "舱位", "economy": "经济舱", "Tags": "标签"}}


class Trip(BaseModel):
    model_config = ConfigDict(json_schema_extra={"translations": CHINESE})

    nights: int = Field(ge=1, le=30)
    budget: Decimal = Field(gt=0)
    cabin: Literal["economy", "business"] = "economy"
    leaves: date | None = None
    tags: list[str] = []


@flow
async def book(trip: Trip) -> int:
    return trip.nights


@flow
async def plan() -> int:
    return (await ask("Which trip?", Trip)).nights


def even(number: int) -> int:
    if number % 2:
        raise ValueError("It is odd")
    return number


@flow
async def pick_even() -> int:
    return await ask("Which even number?", Annotated[int, AfterValidator(even)])


wording = ApprovalRequest(to="staff", hidden=["path"], translations={"zh": {"Amount": "金额"}})


@effect(approve=wording, attempts=2)
async def wire(path: str, amount: int) -> int:
    raise ConnectionError("reset after sending")


@effect(attempts=2)
async def notify(to: str):
    raise ConnectionError("reset after sending")


class Fine(BaseModel):
    amount: int
    payee: str = Field("shop", alias="payTo")


class Card(BaseModel):
    kind: Literal["card"] = "card"
    amount: int


class Bank(BaseModel):
    kind: Literal["bank"] = "bank"
    amount: float


@effect(approve=True)
async def pay(fine: Fine, method: Card | Bank) -> str:
    return f"{fine.amount} to {fine.payee}, {method.amount} by {method.kind}"


class Address(BaseModel):
    city: str = Field("London", alias="cityName")


class Gift(BaseModel):
    to: Address = Address(cityName="Paris")


class Parcel(BaseModel):
    model_config = ConfigDict(extra="forbid")

    count: int
    label: str
    account: SkipJsonSchema[str] = "house"
    gift: Gift | None = None


@effect(approve=True)
async def post(parcel: Parcel) -> Parcel:
    return parcel


class Letter(BaseModel):
    user_message: str
    shop_id: str = Field("main", alias="shopId")
    tone: Literal["formal", "casual"] | None = "formal"
    address: Address = Address(cityName="Paris")
    request_id: str = Field(default_factory=lambda: uuid4().hex)


@flow
async def write(letter: Letter) -> str:
    return f"{letter.user_message} {letter.shop_id} {letter.tone} {letter.address.city} {letter.request_id}"


class Claim(BaseModel):
    amount: int
    risk: Annotated[int, Private("legal")] = 0


reserve = Setting("reserve", Claim(amount=1, risk=4242))


class Case(BaseModel):
    claim: Claim


case = Graph(Case, "case").add_node("pay", lambda _: None).add_edge(START, "pay").add_edge("pay", END)
case.pause_before("pay")

model = LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"])
guarded = Agent("guarded", model=model, guards=[Guard(lambda text: "It is rude.", name="tone", then="ask")])
app = Runtime("unused.db", [book, plan, pick_even, wire, guarded, notify, pay, post, write, case])
