"""An analyst turns a CSV of sales into a chart and a report, with pandas in the sandbox."""

import csv
import io
import sys
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from unicodedata import normalize

from pydantic import BaseModel
from terminal import finish, launch

from sennit import Agent, Limits, Runtime, flow
from sennit.agents import Workspace
from sennit.errors import InvalidValue
from sennit.models import File, Rules, ToolCall
from sennit.tables import date_order, decimal_mark, number, parse_date, read_rows

BUDGET = Limits(model_calls=40)
COLUMNS = ["date", "region", "amount"]
TASK = (
    "sales.csv has the columns date, region and amount. Draw each region's sales by month in chart.png. "
    "Write a short report.md that shows the chart, with each region's total."
)


class Analysis(BaseModel):
    chart: File
    report: str


def analysing(model):
    files = Workspace(python=True)
    analyst = Agent(
        "analyst",
        instructions="Work out every figure with a Python script. You have pandas and matplotlib.",
        model=model or Rules(run_the_script),
        workspace=files,
    )

    @flow
    async def analyse(sales: File) -> Analysis:
        await files.write("sales.csv", sales)
        await analyst(TASK)
        if missing := {"chart.png", "report.md"} - set(await files.list()):
            await analyst(f"{TASK} An earlier attempt left no {' and no '.join(sorted(missing))}.")
        return Analysis(chart=await files.file("chart.png"), report=await files.read("report.md"))

    return analyse


def clean_sales(path, encoding):
    """Return the table with plain dates and numbers, since pandas would guess at `01/02/2026` or `1.234`."""
    rows = read_rows(path, columns=COLUMNS, encoding=encoding)
    if not rows:
        sys.exit(f"{path} has no sales under its header.")
    if problems := [row.problem for row in rows if row.problem]:
        sys.exit("\n".join(problems))
    order = date_order(row.values["date"] for row in rows)
    mark = decimal_mark(row.values["amount"] for row in rows)
    table = csv.writer(text := io.StringIO())
    table.writerow(COLUMNS)
    spellings = {}  # "North" and "north" are one region, which is shown as it was first written.
    for row in rows:
        day, region, amount = (row.values[column] for column in COLUMNS)
        try:
            day, amount = parse_date(day, order=order), number(amount, decimal=mark)
        except InvalidValue as error:
            sys.exit(f"{row.place}: {error}")
        region = " ".join(normalize("NFKC", str(region or "(none)")).split())
        region = spellings.setdefault(region.casefold().rstrip("."), region)
        table.writerow([f"{day:%Y-%m-%d}", region, f"{amount:f}"])
    return File("text/csv", text.getvalue().encode())


SCRIPT = """\
import pandas as pd

sales = pd.read_csv("sales.csv", parse_dates=["date"], dtype={"region": str}, keep_default_na=False)
monthly = sales.groupby([sales.date.dt.to_period("M"), "region"]).amount.sum().unstack(fill_value=0)
chart = monthly.plot.bar(title="Sales by month", xlabel="", rot=0)
chart.legend(loc="upper left", bbox_to_anchor=(1, 1))
chart.figure.savefig("chart.png", bbox_inches="tight")

totals = monthly.sum().sort_values(ascending=False)
best = monthly.sum(axis=1).idxmax()
with open("report.md", "w") as report:
    print("# Sales\\n\\n![Sales by month](chart.png)\\n", file=report)
    print(f"{len(sales)} sales come to {totals.sum():,.2f}. The best month is {best}.", file=report)
    print("\\n| Region | Total |\\n|---|---|", file=report)
    for region, total in totals.items():
        print(f"| {region} | {total:,.2f} |", file=report)
"""


def run_the_script(messages):
    if messages[-1].role == "tool":
        return messages[-1].content
    return [
        ToolCall.of("write_file", path="analyse.py", content=SCRIPT),
        ToolCall.of("shell", command="python analyse.py"),
    ]


def add_options(parser):
    sample = Path(__file__).with_name("sales.csv")
    parser.add_argument(
        "sales", nargs="?", type=Path, default=sample, help="a CSV with date, region and amount"
    )
    parser.add_argument("--encoding", default="utf-8", help="that of the CSV (%(default)s)")
    parser.set_defaults(max_tokens=4000)


async def main(model, store, sales, encoding):
    if not (find_spec("pandas") and find_spec("matplotlib")):
        sys.exit("The sandbox uses this Python's packages. Run: pip install pandas matplotlib")
    table, analyse = clean_sales(sales, encoding), analysing(model)
    name = f"analysis-{sha256(table.data).hexdigest()[:8]}"
    async with Runtime(store, [analyse]) as rt:
        analysis = (await finish(rt, analyse, table, id=name, limits=BUDGET)).output
        (folder := Path(name)).mkdir(exist_ok=True)
        (folder / "chart.png").write_bytes(analysis.chart.data)
        (folder / "report.md").write_text(analysis.report, encoding="utf-8")
    print(f"{analysis.report}\nWrote chart.png and report.md in {folder}.")


if __name__ == "__main__":
    launch(main, __doc__, add_options)
