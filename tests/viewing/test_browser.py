"""The tabs of a real run, in headless Chromium. Each leaves a screenshot in the test's folder."""

import shutil

import pytest

from tbhandler.engine import train
from tests.support.board import eventually, serving
from tests.support.processes import ROOT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = ("gpu", "quic", "background-networking", "component-update", "sync")


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
def test_each_tab_shows_the_run():
    from playwright.sync_api import expect, sync_playwright

    options = [
        "SYSTEM.model_dir=out",
        "TRAINING.max_iter=300",
        "TRAINING.tensorboard_log_weights=1",
    ]
    train(ROOT / "configs/digits.ini", [*options, "TRAINING.lr=0.0123"])
    train(ROOT / "configs/digits_gan.ini", options)
    with serving("out/logs", fast=True) as board, sync_playwright() as playwright:
        eventually(lambda: board.curve("1/training", "loss/critic"))
        flags = [f"--disable-{feature}" for feature in OFFLINE]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        expect.set_options(timeout=60_000)

        def tab(name, selector, text=None):
            page = browser.new_page(viewport={"width": 1400, "height": 900})
            page.route(lambda url: not url.startswith(board.url), lambda route: route.abort())
            page.goto(f"{board.url}#{name}")
            found = page.locator(selector, has_text=text).first
            expect(found).to_be_visible()
            page.wait_for_timeout(500)  # for the picture: lines are still sliding in
            page.screenshot(path=f"{name}.png")
            return found

        curves = tab("scalars", "tf-scalar-card path[d*=L]")
        assert curves.get_attribute("d").count("L") >= 2
        image = tab("images", "tf-image-loader img")
        assert image.evaluate("image => image.naturalWidth") == 8 * 9 + 1
        tab("histograms", "vz-histogram-timeseries path.outline")
        tab("text", "tf-text-loader td", "0.0123")
        tab("graphs", "tf-graph-scene g.node", "digits")
        tab("hparams", "tf-hparams-table-view vaadin-grid-cell-content", "0.0123")
        browser.close()
