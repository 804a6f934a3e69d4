"""The report's sliders, driven by keyboard in headless Chromium at a phone's width."""

import os
import shutil

import numpy as np
import pytest
from selenium.webdriver import Chrome, ChromeOptions, ChromeService, Keys

import taylorfit
from taylorfit.output.report import render_report

PHONE = {"width": 375, "height": 800, "deviceScaleFactor": 1, "mobile": True}
NOISY = {"target": "exp(x)", "noise": 0.1, "sampling": {"n": 12}}
HOSTILE = "</script><!--<img src=x>"


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with Chrome(options, ChromeService(driver)) as chrome:
        chrome.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)
        yield chrome


@pytest.fixture
def visit(browser, tmp_path, monkeypatch):
    """Opens a result's report and gives its sliders. The plots are left out, being slow and tested elsewhere."""
    monkeypatch.setattr("taylorfit.output.report.pictures", lambda scene, forms: [])

    def opened(result, scripts=True):
        (tmp_path / "report.html").write_bytes(render_report(result)[0])
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not scripts})
        browser.get((tmp_path / "report.html").as_uri())
        return browser.find_elements("css selector", "input")

    yield opened
    assert browser.get_log("browser") == []
    assert browser.execute_script("return document.documentElement.scrollWidth") <= PHONE["width"]


def texts(browser, selector):
    return [part.get_attribute("textContent") for part in browser.find_elements("css selector", selector)]


def shown(browser, column=2):
    return list(map(float, texts(browser, f"#explorer td:nth-child({column})")))


def drawn(browser, kind):
    return browser.find_element("css selector", f"path.{kind}").get_attribute("d")


def test_a_minimax_fit_has_its_ripples_and_its_chosen_degree(browser, visit):
    """The minimax error of 1/(3 − x) is (3 − √8)^d / 8, which it reaches d + 2 times."""
    config = {"target": "1/(3-x)", "loss": "max", "sampling": {"n": "inf"}, "degree": "auto"}
    (slider,) = visit(taylorfit.run(config | {"sweep": {"accuracy": [1e-5, 1e-9]}}))
    slider.send_keys(Keys.END)
    (caption,) = texts(browser, "p[data-slot]")
    assert "degree 6:" in caption and "sample" not in caption
    assert f"{(3 - 8**0.5) ** 6 / 8:.2e}".replace("e-0", "e-") in texts(browser, "p[data-slot] .whole")
    path = browser.find_element("css selector", ".errors path.fit").get_attribute("d")
    heights = np.array(path[1:].split()[1::2], float)
    assert np.count_nonzero(np.diff(heights > (heights.min() + heights.max()) / 2)) == 7


def test_a_moved_slider_shows_that_cells_stored_coefficients(browser, visit):
    result = taylorfit.run(NOISY | {"repeats": 3, "sweep": {"degree": [1, 2, 3, 4], "ridge": [1, 0, 0.01]}})
    degree, ridge = visit(result)
    rows, curves = result.coefficients, []
    degree.send_keys(Keys.HOME)
    ridge.send_keys(Keys.END)
    for slider, key, cell in (
        (degree, Keys.RIGHT, (2, 1)),
        (ridge, Keys.LEFT, (2, 0.01)),
        (degree, Keys.END, (4, 0.01)),
    ):
        slider.send_keys(key)
        own = rows[(rows["degree"] == cell[0]) & (rows["ridge"] == cell[1])]
        assert shown(browser) == pytest.approx(own["fitted"], rel=1e-9)
        assert (degree.get_attribute("aria-valuetext"), ridge.get_attribute("aria-valuetext")) == tuple(map(str, cell))
        curves.append((drawn(browser, "fit"), drawn(browser, "taylor")))
    assert [len(set(kind)) for kind in zip(*curves, strict=True)] == [3, 2]
    assert "mean fit" in texts(browser, ".legend span")
    headings = texts(browser, "th")
    assert "gap: noise" in headings and "gap: solver" not in headings


def test_without_scripts_the_page_shows_the_best_fit_and_no_dead_slider(browser, visit):
    result = taylorfit.run(NOISY | {"sweep": {"degree": [0, 2, 10]}})
    (slider,) = visit(result, scripts=False)
    assert not slider.is_displayed() and drawn(browser, "fit")
    assert shown(browser) == pytest.approx(result.coefficients["fitted"][1:4], rel=1e-9)


def test_a_descent_has_a_slider_over_its_steps(browser, visit):
    rules = [{"name": "gd", "label": HOSTILE, "learning_rate": 0.1, "steps": 5}, {"name": "gd", "learning_rate": 9}]
    config = {"target": "exp(x)", "degree": 2, "sampling": {"distribution": "grid", "n": 5}, "optimizer": rules}
    optimizer, step = visit(taylorfit.descent(config))
    optimizer.send_keys(Keys.END, Keys.HOME)
    step.send_keys(Keys.HOME)
    x, theta = np.linspace(-1, 1, 5), np.zeros(3)
    design = np.vander(x, 3, increasing=True)
    for _ in range(6):
        assert shown(browser) == pytest.approx(theta, rel=1e-9)
        theta = theta - 0.1 * 2 / 5 * design.T @ (design @ theta - np.exp(x))
        step.send_keys(Keys.RIGHT)
    assert optimizer.get_attribute("aria-valuetext") == HOSTILE and not browser.find_elements("css selector", "img")


@pytest.mark.parametrize("names", ["x", "xy", "xyz"])
def test_so_has_one_on_an_objective(names, browser, visit):
    config = {"objective": "+".join(f"{name}^2" for name in names), "start": dict.fromkeys(names, 8)}
    (step,) = visit(taylorfit.descent(config | {"optimizer": {"name": "gd", "learning_rate": 0.25, "steps": 9}}))
    step.send_keys(Keys.HOME, Keys.RIGHT, Keys.RIGHT)
    assert shown(browser) == [2] * len(names)


def test_the_polynomial_as_printed_has_its_stated_error(browser, visit):
    sampling = {"distribution": "grid", "low": 10, "high": 12, "n": 41}
    result = taylorfit.run({"target": "sin(x)", "sampling": sampling, "sweep": {"degree": [6, 13]}})
    (degree,), x = visit(result), np.linspace(10, 12, 41)
    errors = 1.1 * result.fits["train_rms"]
    degree.send_keys(Keys.HOME)
    powers = shown(browser)
    assert np.sqrt(np.mean((np.polyval(powers[::-1], x) - np.sin(x)) ** 2)) < errors[0]
    assert list(map(float, texts(browser, "main > .scroll td:nth-child(5)")[:7])) == powers
    degree.send_keys(Keys.END)
    series = np.polynomial.chebyshev.chebval(x - 11, shown(browser)[14:])
    assert np.sqrt(np.mean((series - np.sin(x)) ** 2)) < errors[1]
    assert any(words.startswith("Powers in float64 cannot carry") for words in texts(browser, "main > p"))
