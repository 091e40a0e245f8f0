"""What the tests of the console's cards and forms serve."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from sennit import Runtime, Setting, ask, effect, flow, step

ceiling = Setting("ceiling", 2**53 + 1)


@effect(approve=True)
async def refund(account: int, amount: int) -> str:
    return f"refunded {amount} to {account}"


@flow
async def three_refunds(text: str) -> list[str]:
    return [await refund(1, amount) for amount in (10, 20, 30)]


@effect(approve="finance")
async def write_off(amount: int) -> int:
    return amount


class Order(BaseModel):
    number: int = Field(le=2**80)
    parts: list[int] = []


@step
async def echo(order: Order) -> Order:
    return order


@flow
async def pick(text: str) -> int:
    return await ask("Which account?", int)


def even(number: int) -> int:
    if number % 2:
        raise ValueError("It is odd")
    return number


@flow
async def pick_even(text: str) -> int:
    return await ask("Which even number?", Annotated[int, AfterValidator(even)])


app = Runtime("unused.db", [refund, three_refunds, write_off, echo, pick, pick_even])
