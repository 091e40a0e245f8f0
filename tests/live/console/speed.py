"""Times the console's two largest pages in Chromium: python -m tests.live.console.speed FOLDER"""

import asyncio
import statistics
import sys
from pathlib import Path

from sennit import Limits, Runtime
from tests.live.browser import chromium, sign_in, tab
from tests.live.console import pages_app
from tests.server.site import Site

RUNS, EVENTS, LOADS = 100_000, 10_000, 7
# From the start of the navigation to the frame after the one that holds the element.
SHOWN = """selector => new Promise((done) => {
  const isThere = () => document.querySelector(selector);
  const look = () => requestAnimationFrame(isThere() ? () => done(performance.now()) : look);
  look();
})"""


async def fill(store):
    async with Runtime(store, [pages_app.long, pages_app.double, pages_app.drafting]) as rt:
        for first in range(0, RUNS, 1000):
            await asyncio.gather(*(rt.run(pages_app.double, n) for n in range(first, first + 1000)))
        await rt.run(pages_app.long, EVENTS, id="steps", limits=Limits(steps=2 * EVENTS))
        loop = {"topic": "tea", "drafts": -EVENTS // 3}
        await rt.run(pages_app.drafting, loop, id="nodes", limits=Limits(steps=2 * EVENTS))


def main(folder):
    folder.mkdir(exist_ok=True)
    if not (site := Site(folder, "console")).store.exists():
        asyncio.run(fill(site.store))
    with site, chromium() as browser, tab(browser) as page:
        sign_in(page, site.address, site.key("operator", tenant="default"))
        for place, selector in [("runs", "tbody tr"), ("runs/steps", ".call"), ("runs/nodes", ".call")]:
            times = []
            for _ in range(LOADS):
                page.goto("about:blank")
                page.goto(f"{site.address}/console/#/{place}", wait_until="commit")
                times.append(page.evaluate(SHOWN, selector))
            events = page.locator(".inside .hint.push").all_text_contents()
            print(place, *events, f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
