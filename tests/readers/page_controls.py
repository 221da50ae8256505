"""page_controls.py PAGE: sorts, filters and zooms a report, and prints what it saw as JSON."""

import json
import sys
from pathlib import Path

from perfetto_ui import launch
from playwright.sync_api import Locator, Page, sync_playwright


def column(table: Locator, number: int) -> list[str]:
    return table.locator(f"tbody tr:visible td:nth-child({number})").all_inner_texts()


def use_kernels(page: Page) -> dict[str, list[str]]:
    table = page.locator("section", has=page.get_by_role("heading", name="Kernels", exact=True))
    seen = {}
    for order in ["counts_down", "counts_up"]:
        table.get_by_text("Count", exact=True).click()
        seen[order] = column(table, 3)
    table.get_by_role("searchbox").fill("ROPE")
    seen["filtered"] = column(table, 1)
    return seen


def use_timeline(page: Page) -> list[list[str | None]]:
    lane = page.locator(".lane").first
    lane.scroll_into_view_if_needed()
    box = lane.bounding_box()
    assert box

    def state() -> list[str | None]:
        labels = page.locator("#timeline .axis span").all_inner_texts()
        return [labels[0], labels[-1], lane.locator("path").first.get_attribute("d")]

    states = [state()]
    page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + 5)
    page.mouse.up()
    states.append(state())
    lane.dblclick()
    return [*states, state()]


def main() -> None:
    problems: list[str] = []
    with sync_playwright() as playwright:
        page = launch(playwright).new_page()
        page.on("pageerror", lambda it: problems.append(str(it)))
        page.goto(Path(sys.argv[1]).absolute().as_uri())
        seen = {"kernels": use_kernels(page), "zooms": use_timeline(page), "problems": problems}
        print(json.dumps(seen))


main()
