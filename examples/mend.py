"""An agent mends a failing test in a copy of a repository, and hands back the diff."""

import sys
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel
from terminal import finish, launch

from sennit import Agent, Limits, Runtime, flow
from sennit.agents import Workspace
from sennit.models import Rules, ToolCall

BUDGET = Limits(model_calls=60)
ROUNDS = 3


class Outcome(BaseModel):
    passes: bool
    summary: str
    diff: str


def mending(repository, model):
    files = Workspace(repository, python=True)
    coder = Agent(
        "coder",
        instructions="Find why the tests fail, and mend the code with the smallest change. Leave the tests "
        "as they are. Run them again, and then say in one sentence what was wrong.",
        model=model or Rules(mend_the_shop),
        workspace=files,
    )

    @flow
    async def mend(command: str) -> Outcome:
        summary = "The tests pass already."
        tests = await files.shell(command)
        for _ in range(ROUNDS):
            if tests.exit_code == 0:
                break
            summary = await coder(f"The command `{command}` fails:\n\n{tests.output[-8000:]}")
            tests = await files.shell(command)  # The model's word is not taken for it.
        return Outcome(passes=tests.exit_code == 0, summary=summary, diff=await files.diff())

    return mend


def mend_the_shop(messages):
    results = [message.content for message in messages if message.role == "tool"]
    if not results:
        return ToolCall.of("read_file", path="prices.py")
    if len(results) == 1 and "goods > FREE" in results[0]:
        return ToolCall.of("edit_file", path="prices.py", old="goods > FREE", new="goods >= FREE")
    if len(results) == 2:
        return "An order of exactly 50.00 was charged for shipping."
    return "The rules know only the fault in examples/shop. Give --model for any other."


def add_options(parser):
    shop = Path(__file__).with_name("shop")
    parser.add_argument("repository", nargs="?", type=Path, default=shop, help="default: examples/shop")
    parser.add_argument(
        "--test", metavar="COMMAND", default="python -m unittest", help="default: %(default)s"
    )
    parser.add_argument("--patch", metavar="FILE", type=Path, help="also save the diff, for `git apply`")
    parser.set_defaults(max_tokens=4000)


async def main(model, store, repository, test, patch):
    mend = mending(repository, model)
    job = sha256(f"{repository.resolve()}\n{test}".encode()).hexdigest()[:8]
    async with Runtime(store, [mend]) as rt:
        outcome = (await finish(rt, mend, test, id=f"mend-{job}", limits=BUDGET)).output
    print(outcome.summary, outcome.diff, sep="\n\n", end="")
    if not outcome.passes:
        sys.exit(f"`{test}` still fails after {ROUNDS} rounds.")
    if patch:
        patch.write_bytes(outcome.diff.encode())


if __name__ == "__main__":
    launch(main, __doc__, add_options)
