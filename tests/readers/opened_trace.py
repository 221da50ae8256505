"""opened_trace.py ADDRESS PORT: opens what `open` printed, and counts the kernels in Perfetto.

Perfetto's address leads to a local copy of its UI. Port 9001 leads to PORT, as `ssh -L` would.
"""

import sys

from perfetto_ui import PERFETTO, RUN_QUERY, offline_context, serve_ui, wait_for_trace
from playwright.sync_api import sync_playwright

FORWARDED = "http://127.0.0.1:9001/"


def main() -> None:
    targets = {PERFETTO: serve_ui(), FORWARDED: f"http://127.0.0.1:{sys.argv[2]}/"}

    with sync_playwright() as playwright:
        context = offline_context(playwright, targets, ("blob:",))
        page = context.new_page()
        page.goto(sys.argv[1])
        wait_for_trace(page)
        query = "select count() from slice where category = 'kernel_dispatch'"
        print(page.evaluate(RUN_QUERY, query))


main()
