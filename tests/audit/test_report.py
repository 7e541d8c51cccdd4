"""`log report`, in real Chromium."""

import contextlib
import stat

import pytest
from playwright.sync_api import expect, sync_playwright

from mcpguard import folders
from mcpguard.audit.report import summary
from tests.audit.support import CONTROLS, Recorder, eventful, hostile, log
from tests.support import program

expect.set_options(timeout=30_000)


@contextlib.contextmanager
def chromium():
    offline = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=offline)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def report(browser, tmp_path):
    """Opens the report on the logs so far. The page may neither fetch anything nor throw."""
    path, requests, errors = tmp_path / "report.html", [], []

    def open_report():
        assert log("report", "-o", path).status == 0
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        page.goto(path.as_uri())
        return page

    with browser.new_context(offline=True, viewport={"width": 1360, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield open_report
    assert (set(requests), errors) == ({path.as_uri()}, [])


def test_the_page_shows_what_happened_and_the_gravest_first(report):
    eventful().close()
    tampered = eventful(server="mail").close().path
    tampered.write_bytes(tampered.read_bytes().replace(b"plain words", b"other words"))
    (folders.logs() / "stray.txt").touch()
    page = report()
    assert page.locator("#attention strong").all_inner_texts() == [
        "The log was altered",
        "A pinned definition changed",
        "Tried to reach a host that was not granted",
        "Denied by the guard",
        "The server returned a secret",
        "Damaged or foreign files",
    ]
    assert page.locator("#activity dd").all_inner_texts() == ["8", "2", "2", "6"]
    assert page.locator("#activity rect.alert:not([height='0'])").count()
    for section, text in {
        "verification": "1 log tampered",
        "findings": "key=[REDACTED:github-token:0123abcd]",
        "hosts": "api.example:443",
        "pins": "tool:fetch",
        "sessions": "line 4 does not have the hash",
        "files": "stray.txt",
    }.items():
        expect(page.locator(f"#{section}")).to_contain_text(text)


def test_a_quiet_session_says_so(report):
    Recorder().close()
    expect(report().locator("#attention")).to_contain_text("Nothing was denied")


def test_the_timeline_filters_and_explains(report):
    eventful().close()
    eventful(server="mail").close()
    page = report()
    rows, detail = page.locator(".row"), page.locator("#detail")
    page.click("#attention >> text=Denied by the guard")
    expect(rows).to_have_count(2)
    expect(detail).to_contain_text("rule no-keys (team.yaml:7)")
    page.select_option("#server", "mail")
    expect(rows).to_have_count(1)
    page.select_option("#concern", "")
    page.fill("#text", "DROP.example")
    expect(rows).to_have_count(1)
    expect(detail).to_contain_text("tool error")
    page.fill("#text", "")
    page.select_option("#tag", "allow")
    rows.first.click()
    expect(detail).to_contain_text("plain words")
    page.keyboard.press("ArrowDown")
    expect(detail).to_contain_text("no route")
    page.fill("#text", "no such text")
    expect(detail).to_contain_text("No event matches")


def test_hostile_text_stays_text(report):
    hostile()
    page = report()
    for index in range(page.locator(".row").count()):
        page.locator(".row").nth(index).click()
        assert not set(CONTROLS) & set(page.inner_text("body"))
    for section in ("attention", "rows", "detail", "findings", "hosts", "pins", "sessions"):
        expect(page.locator(f"#{section}")).to_contain_text("<script>window.pwned=1</script><img src=x")
    assert page.evaluate("[window.pwned, document.images.length, document.scripts.length]") == [None, 0, 2]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("has_policy", [True, False])
def test_the_policy_would_stop_a_script_that_got_in(report, tmp_path, has_policy):
    Recorder().close()
    page, path = report(), tmp_path / "report.html"
    html = path.read_text().replace("<main>", "<main><script>window.pwned = 1</script>")
    path.write_text(html if has_policy else html.replace("Content-Security-Policy", "None"))
    page.reload()
    assert page.evaluate("window.pwned") == (None if has_policy else 1)


def test_the_page_follows_the_colour_scheme_and_fits_a_phone(report):
    eventful().close()
    page = report()
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_fifty_thousand_records_are_all_there_but_only_a_screenful_is_drawn(report):
    session = Recorder()
    for number in range(25_000):
        session.call("read", {"path": f"file-{number}.txt"})
    session.close()
    page = report()
    expect(page.locator("#shown")).to_have_text("25,002 of 25,002")
    page.locator("#scroller").press("End")
    expect(page.locator("#rows")).to_contain_text("file-24999.txt")
    assert page.evaluate("document.querySelectorAll('*').length") < 1500
    page.fill("#text", "file-12345.")
    expect(page.locator(".row")).to_have_count(1)


def test_a_timeline_past_the_limit_loses_routine_first_and_says_so(report, monkeypatch):
    monkeypatch.setattr(summary, "TIMELINE_ROWS", 5)
    session = Recorder()
    session.denied("early")
    for _ in range(20):
        session.call("read")
    page = report()
    expect(page.locator(".row").first).to_contain_text("early")
    expect(page.locator("#timeline")).to_contain_text("5 of 22 are shown")
