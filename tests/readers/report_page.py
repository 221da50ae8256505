"""report_page.py PAGE [TRACE]: uses the page as a reader would, and prints what it saw as JSON.

Perfetto's address leads to a local copy of its UI. TRACE is the file to choose, if the page asks.
"""

import json
import sys
from pathlib import Path

from perfetto_ui import PERFETTO, RUN_QUERY, offline_context, serve_ui, wait_for_trace
from playwright.sync_api import sync_playwright

WIDTH = "(it) => it.getBoundingClientRect().width"


def main() -> None:
    local_ui = serve_ui()
    problems: list[str] = []
    requests: list[str] = []

    with sync_playwright() as playwright:
        context = offline_context(playwright, {PERFETTO: local_ui}, ("file:", "blob:"))
        page = context.new_page()
        page.on("request", lambda it: requests.append(it.url))
        page.on("pageerror", lambda it: problems.append(str(it)))
        page.on("console", lambda it: problems.append(it.text))
        page.goto(Path(sys.argv[1]).absolute().as_uri())
        text = page.inner_text("body")
        leaf = max(page.locator(".leaf").all()[:8], key=lambda it: it.evaluate(WIDTH))
        widths = [leaf.evaluate(WIDTH)]
        leaf.click()
        widths.append(leaf.evaluate(WIDTH))
        with context.expect_page() as opened:
            if len(sys.argv) > 2:
                with page.expect_file_chooser() as chooser:
                    page.click("#perfetto")
                chooser.value.set_files(sys.argv[2])
            else:
                page.click("#perfetto")
        opened.value.get_by_role("button", name="Yes").click()
        wait_for_trace(opened.value)
        slices = opened.value.evaluate(
            RUN_QUERY, "select count() from slice where name like '%gemm%'"
        )
        seen = {
            "text": text,
            "title": page.title(),
            "elements": page.evaluate("[...new Set([...document.all].map((it) => it.localName))]"),
            "scripts": page.locator("script").count(),
            "overflows": page.evaluate("document.body.scrollWidth > innerWidth"),
            "zoom": widths,
            "requests": len(requests),
            "problems": problems,
            "gemms_in_perfetto": json.loads(slices)[0][0],
        }
        print(json.dumps(seen))


main()
