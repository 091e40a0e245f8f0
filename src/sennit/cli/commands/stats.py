"""Gives `sennit stats`, which sums up the counts, failure rates, latency and cost of a store's runs."""

from typing import Annotated, Literal

import typer

from sennit import ops
from sennit.cli import options as opt
from sennit.cli import values
from sennit.cli.context import Context, with_context
from sennit.cli.output import cost_text, dollars, duration

app = typer.Typer(rich_markup_mode=None)


@app.command()
@with_context()
async def stats(
    ctx: Context,
    by: Annotated[
        Literal["runnable", "node", "agent", "model", "variant"], typer.Option(help="What a row is for.")
    ] = "runnable",
    since: opt.Since = None,
    tenant: opt.Tenant = None,
) -> None:
    """Print counts, failure rates, latency, tokens and cost."""
    rows = [
        (
            row,
            {
                by.upper(): row.name,
                "RUNS" if by in ("runnable", "variant") else "CALLS": f"{row.count:,}",
                "FAILED": f"{row.failed:,} ({row.failure_rate:.1%})" if row.failed else "0",
                **{name.upper(): duration(getattr(row, name)) for name in ("p50", "p95", "p99")},
                "TOKENS": f"{row.tokens:,}",
                "COST": cost_text(row),
                "MEAN COST": _mean_cost(row),
            },
        )
        for row in await ops.stats(ctx.rt, by, since=values.since(since), tenant=tenant)
    ]
    ctx.print_rows(rows, f"Nothing to count by {by}.")


def _mean_cost(row: ops.Stats) -> str:
    if not (row.unpriced_calls or row.reserved_tokens):
        return dollars(row.mean_cost)
    return f"at least {dollars(row.mean_cost)}" if row.cost else cost_text(row)
