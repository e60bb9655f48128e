"""The report in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from cuped_sql.notes import Note
from cuped_sql.report.html import page
from tests.report.made import crowded, failed, grid, results, row

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PHONE, DESKTOP = 360, 1280

# Each visible piece of text: is it small, out of its card, or faint against what is behind it?
TEXT_FAULTS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const known = {};
  const luminance = colour => known[colour] ??= (() => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(v => ((v / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  })();
  const behind = node => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  const faults = [], range = document.createRange();
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode, node = text.parentElement;
    if (!text.data.trim() || node.closest("pre") || !node.checkVisibility()) continue;
    range.selectNode(text);
    const box = range.getBoundingClientRect(), style = getComputedStyle(node);
    const frame = (node.closest(".card") ?? document.body).getBoundingClientRect();
    const ratio = luminance(node instanceof SVGElement ? style.fill : style.color) / luminance(behind(node));
    if (parseFloat(style.fontSize) < 12) faults.push(`small: ${text.data}`);
    if (box.left < frame.left || box.right > frame.right) faults.push(`outside: ${text.data}`);
    if (Math.max(ratio, 1 / ratio) < 4.5) faults.push(`faint: ${text.data}`);
  }
  for (const label of document.querySelectorAll(".axis text + text")) {
    if (label.getBoundingClientRect().left < label.previousSibling.getBoundingClientRect().right)
      faults.push(`overlaps: ${label.textContent}`);
  }
  return faults;
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on PATH. scripts/test installs it."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML from a file, and fails the test on any console message or further request."""
    tab, events, path = browser.new_page(), [], tmp_path / "report.html"
    tab.on("console", lambda message: events.append(message.text))
    tab.on("pageerror", lambda error: events.append(error.message))
    tab.on("request", lambda request: events.append(request.url))

    def opened(html):
        path.write_text(html, encoding="utf-8")
        tab.goto(path.as_uri())
        return tab

    yield opened
    tab.close()
    assert events == [path.as_uri()]


def every_verdict():
    rows = row(2), row(-2), row(1.1, p_value_adj=0.2), row(0), failed("no_variance")
    return results(*(each | {"metric": f"m{index}"} for index, each in enumerate(rows)))


REPORTS = {
    "one metric": lambda: [grid(["revenue"], ["new"], ["US", "DE"], days=14, sql=["select 1" + ", 1" * 200])],
    "crowded": lambda: [crowded()],
    "several": lambda: [
        every_verdict(),
        results(row(srm_p_value=0.0, balance_p_value=0.0)),
        results(row(2e-100, 1e-100, 1e-99), row(-2e5, 1e5, 1e15, metric="large"), running=True),
    ],
}


@pytest.mark.parametrize("report", REPORTS)
def test_the_page_reads_well_on_any_screen(show, report):
    tab = show(page(REPORTS[report]()))
    tab.evaluate("[...document.querySelectorAll('details')].slice(-12).forEach(each => each.open = true)")
    backgrounds = set()
    for width, scheme in (PHONE, "light"), (PHONE, "dark"), (DESKTOP, "dark"), (DESKTOP, "light"):
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme=scheme)
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate(TEXT_FAULTS) == []
        backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_nothing_relies_on_colour(show):
    tab = show(every_verdict().to_html())
    badges = tab.locator(".finding .badge")
    assert badges.all_inner_texts() == ["better", "worse", "borderline", "unclear", "no estimate"]
    assert len(set(badges.evaluate_all("all => all.map(e => getComputedStyle(e, '::before').content)"))) == 5
    bars = tab.locator(".comparison").first.locator("line")
    assert len(set(bars.evaluate_all("all => all.map(e => getComputedStyle(e).strokeDasharray)"))) == 2


def test_health_comes_first_and_the_spec_and_sql_are_folded(show):
    tab = show(results(row(), sql=["select 42"]).to_html())
    assert tab.locator("h2").all_text_contents() == ["Health", "Results", "Method"]
    assert not any(each.is_visible() for each in tab.locator("pre").all())
    tab.get_by_text("SQL", exact=True).click()
    assert tab.get_by_text("select 42").is_visible()


def test_the_index_leads_to_each_experiment_even_when_names_repeat(show):
    tab = show(page([results(row(2)), results(row(srm_p_value=0.0))]))
    assert "sample ratio failed" in tab.locator("nav li").last.inner_text()
    tab.locator("nav a").last.click()
    assert tab.locator(":target header .badge").all_inner_texts() == ["1 withheld"]


def test_names_stay_text(show):
    name = "</title></pre></svg>\"'><b id=markup>{{ 1 + 1 }}&amp;\u202e"
    names = dict.fromkeys(["metric", "variant", "control"], name) | {"notes": [Note("uncoded", text=name)]}
    rows = row(**names), row(**names, segment=name, segment_value=name)
    made = results(
        *rows, spec={"name": name}, notes=[Note("zero_filled", aggregate="min", column=name)], sql=[name]
    )
    tab = show(page([made, made]).replace("</main>", made._repr_html_() + "</main>"))
    assert tab.locator("#markup").count() == 0
    assert tab.locator("article h1").all_inner_texts() == [name.replace("\u202e", "\\u202e")] * 3
    assert "\u202e" not in tab.content()


def test_a_notebook_keeps_its_own_styles(show):
    host = "<h1>a</h1><p class='quiet'>b</p><div class='card'><pre>c</pre><table><tr><td>d</table></div>"
    tab = show(f"<!doctype html><meta charset=utf-8><div id=host>{host}</div><div id=output></div>")
    styles = """[...document.querySelectorAll("html, body, #host *")].map(node => {
      const style = getComputedStyle(node);
      const keys = [...style].filter(key => !/height|block-size|origin/.test(key));
      return keys.map(key => style.getPropertyValue(key));
    })"""
    before = tab.evaluate(styles)
    tab.evaluate("html => output.innerHTML = html", every_verdict()._repr_html_())
    assert tab.evaluate(styles) == before
    assert tab.locator("#output .card").first.evaluate("e => getComputedStyle(e).borderRadius") == "10px"
    assert tab.locator("#output [id]").count() == 0
