"""Times the demo as a newcomer meets it, in Chromium. Run it on a quiet machine.

python benchmarks/demo.py [--program PATH] [--screenshots DIR] [--no-rehearsal]
"""

import argparse
import json
import os
import re
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

MESSAGES = (
    "Hi! I'm fine, thanks. What is this about?",
    "I've heard of them. What do they actually do?",
    "How do I know that the money reaches children?",
    "Money is a bit tight for me this month.",
    "All right. How much would you suggest?",
)
PEOPLE = 4


def press(page: Page, name: str) -> None:
    page.get_by_role("button", name=name).click()


def first_words(page: Page, button: str, reply: int) -> float:
    """Press a button, and return the seconds until that reply's first words are on screen."""
    started = time.monotonic()
    press(page, button)
    page.wait_for_function(
        "n => document.querySelectorAll('.agent .words')[n]?.textContent", arg=reply
    )
    waited = time.monotonic() - started
    expect(page.locator("[data-role=agent]")).to_have_count(reply + 1)
    return waited


def take_study(page: Page, link: str, screenshot: Path | None) -> list[float]:
    page.goto(link)
    page.get_by_label("I agree to take part").check()
    press(page, "Continue")
    page.get_by_label("An AI system").check()
    page.get_by_label("It does not change my pay").check()
    waits = [first_words(page, "Continue", 0)]
    for number, message in enumerate(MESSAGES, 1):
        page.get_by_label("Your message").fill(message)
        waits.append(first_words(page, "Send", number))
        if screenshot and number == 2:
            page.screenshot(path=screenshot)
    print(*page.locator(".words").all_inner_texts(), "", sep="\n", file=sys.stderr)
    page.get_by_role("link", name="Finish the chat").click()
    press(page, "Finish the chat")
    page.get_by_label("How much").fill("0.50")
    press(page, "Continue")
    expect(page.get_by_text("How natural")).to_be_visible()
    for rating in page.locator("[type=radio][value='2']").all():
        rating.check()
    press(page, "Send my answers")
    expect(page.get_by_role("link", name="Return to Prolific")).to_be_visible()
    return waits


def rehearse(page: Page, sign_in: str, screenshot: Path | None) -> float:
    page.goto(sign_in)
    press(page, "Sign in")
    page.locator(".study-link").click()
    started = time.monotonic()
    press(page, "Rehearse")
    expect(page.get_by_text("16 simulated participants were")).to_be_visible(timeout=1_800_000)
    seconds = time.monotonic() - started
    print(page.locator("main").inner_text(), file=sys.stderr)
    if screenshot:
        page.screenshot(path=screenshot)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=Path(sys.executable).with_name("sim2human"))
    parser.add_argument("--screenshots", type=Path)
    parser.add_argument("--no-rehearsal", action="store_true")
    options = parser.parse_args()
    shots = options.screenshots
    expect.set_options(timeout=60_000)

    with tempfile.TemporaryDirectory() as home:
        started = time.monotonic()
        demo = subprocess.Popen(
            [options.program, "demo", "--port", "0"],
            cwd=home,
            env=os.environ | {"SIM2HUMAN_HOME": home},
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            links = (line.strip() for line in demo.stdout if "http://" in line)
            link, sign_in = next(links), next(links)
            figures = {"ready_s": time.monotonic() - started}
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                waits = []
                for person in range(PEOPLE):
                    phone = browser.new_page(viewport={"width": 390, "height": 640})
                    own_link = re.sub(r"[0-9a-f]{24}", lambda _: secrets.token_hex(12), link)
                    waits += take_study(phone, own_link, shots and shots / f"chat-{person}.png")
                    phone.close()
                figures["replies"] = len(waits)
                figures["first_words_median_s"] = statistics.median(waits)
                figures["first_words_max_s"] = max(waits)
                if not options.no_rehearsal:
                    desktop = browser.new_page(viewport={"width": 1200, "height": 1180})
                    figures["rehearsal_s"] = rehearse(
                        desktop, sign_in, shots and shots / "results.png"
                    )
        finally:
            demo.terminate()
            demo.wait()
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
