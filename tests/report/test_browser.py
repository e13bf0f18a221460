"""The page in a real browser, opened from its file."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)


def opened(browser, output):
    page, errors, requests = browser.new_page(viewport={"width": 800, "height": 600}), [], []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(("data:", "blob:")) or requests.append(request.url))
    page.goto((output / "report.html").as_uri())
    return page, errors, requests


def picture_when(canvas, condition):
    for _ in range(40):
        pixels = np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB")).astype(int)
        if condition(pixels):
            return pixels
        canvas.page.wait_for_timeout(200)
    pytest.fail("The viewer never drew what was expected.")


def shows_a_map(pixels):
    """A brain with colour on it, between the title and the colour bar."""
    middle = pixels[len(pixels) // 5 : -len(pixels) // 5]
    return (middle.max(axis=-1) < 230).mean() > 0.05 and (np.ptp(middle, axis=-1) > 40).sum() > 20


@pytest.mark.parametrize(("kind", "frame"), [("gifti", 0), ("cifti", -1), ("nifti", 0), ("table", 0)])
def test_the_page_loads_offline_and_its_viewer_draws_and_moves(browser, request, kind, frame):
    output = request.getfixturevalue(kind)
    page, errors, requests = opened(browser, output)
    canvas = page.locator("iframe").nth(frame).content_frame.locator("canvas").first
    before = picture_when(canvas, shows_a_map)
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.2, box["y"] + box["height"] * 0.5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.27, box["y"] + box["height"] * 0.35)
    page.mouse.up()
    picture_when(canvas, lambda pixels: (pixels != before).mean() > 0.02)
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert widths and all(widths)
    assert errors == []
    assert requests == [(output / "report.html").as_uri()]
    page.close()


def test_a_users_markup_does_nothing_and_breaks_no_figure(browser, hostile):
    page, errors, requests = opened(browser, hostile)
    assert page.locator("script, i, u").count() == 0
    assert all(page.evaluate("[...document.images].map(image => image.naturalWidth)"))
    assert errors == [] and len(requests) == 1
    page.close()
