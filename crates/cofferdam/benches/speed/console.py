"""Times the console: a line of input names a thing to do and a count, and asks for times in seconds.

The argument is the server's address.
"""

import shutil
import sys
import time

from playwright.sync_api import Page, sync_playwright

NEEDLE = "document.querySelector('.entry')?.textContent.includes('needle')"
# Where each begins, where it goes, and what is true once that is shown. One with no beginning loads the page.
WAYS = {
    "fleet": (None, "", "document.querySelectorAll('tbody [data-state=running]').length === 100"),
    "filter": ("fleet", "?search=task%3D7", "document.querySelectorAll('tbody tr').length === 10"),
    "transcript": (None, "eval-0", "document.querySelectorAll('.entry').length === 100"),
    "link": (None, "{link}", "document.querySelector('.chosen .details')"),
    "failures": ("transcript", "eval-0/transcript?only=failures", NEEDLE),
    "search": ("transcript", "eval-0/transcript?search=needle", NEEDLE),
}


def timed(page: Page, url: str, way: str, link: str = "") -> float:
    beginning, place, is_shown = WAYS[way]
    if beginning:
        timed(page, url, beginning)
    else:
        page.goto("about:blank")
    began = time.perf_counter()
    page.goto(f"{url}/#/{place.format(link=link)}")
    page.wait_for_function(f"() => {is_shown}")
    return time.perf_counter() - began


def main(url: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--no-proxy-server"]
        )
        page = browser.new_page(bypass_csp=True)
        page.goto(f"{url}/#token=speed")
        page.wait_for_selector("tbody tr")
        timed(page, url, "failures")
        link = (page.get_attribute(".entry [data-key=link]", "href") or "").removeprefix("#/")
        for way, count in map(str.split, sys.stdin):
            print(*(timed(page, url, way, link) for _ in range(int(count))), flush=True)


if __name__ == "__main__":
    main(f"http://{sys.argv[1]}")
