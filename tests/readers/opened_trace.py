"""opened_trace.py ADDRESS PORT: opens what `open` printed, and counts the kernels in Perfetto.

Perfetto's address leads to a local copy of its UI. Port 9001 leads to PORT, as `ssh -L` would.
"""

import sys

from perfetto_ui import RUN_QUERY, launch, serve_ui, wait_for_trace
from playwright.sync_api import Route, sync_playwright

PERFETTO = "https://ui.perfetto.dev/"
FORWARDED = "http://127.0.0.1:9001/"


def main() -> None:
    targets = {PERFETTO: serve_ui(), FORWARDED: f"http://127.0.0.1:{sys.argv[2]}/"}

    def answer(route: Route) -> None:
        url = route.request.url
        start = next((start for start in targets if url.startswith(start)), None)
        if start:
            route.fulfill(response=route.fetch(url=url.replace(start, targets[start], 1)))
        elif url.startswith("blob:"):
            route.continue_()
        else:
            route.abort()

    with sync_playwright() as playwright:
        context = launch(playwright).new_context(service_workers="block")
        context.route("**", answer)
        page = context.new_page()
        page.goto(sys.argv[1])
        wait_for_trace(page)
        query = "select count() from slice where category = 'kernel_dispatch'"
        print(page.evaluate(RUN_QUERY, query))


main()
