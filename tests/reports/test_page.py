"""The page, in a real browser."""

import pytest

from taskberth.runs import events
from tests.reports.made_up import CPU, GPU, MadeUp, pipeline
from tests.rig.browser import open_browser
from tests.rig.missing import RigUnavailable, missing
from tests.rig.waiting import wait_until


@pytest.fixture
def show(lab):
    def opened(run, state="succeeded"):
        run.write(lab.state_dir(), state)
        lab.run("taskberth", "report", run.id)
        page = lab.work / f"{run.id}.html"
        assert page.stat().st_mode & 0o077 == 0
        browser.open(page)
        assert (browser.problems, browser.requests) == ([], [page.as_uri()])
        return browser

    try:
        with open_browser() as browser:
            yield opened
    except RigUnavailable as reason:
        missing(str(reason))


def test_the_page_draws_every_attempt_and_its_table_can_be_searched_and_sorted(show):
    page = show(pipeline(200))
    lanes = ["GPU 0 (L4)", "GPU 1 (L4)", "GPU 2 (L4)", "CPU", "cache hits"]
    assert page.texts("#timeline .ytick") == lanes
    assert len(page.texts("#timeline .bars .point")) == 199 + 2  # two were retried
    assert "waiting for a GPU" in page.texts(".legendtext")
    assert "25m" in page.texts("#saved")[0]
    assert 'memory = "4GiB"' in page.texts("#advice pre")[0]
    assert page.texts("#path td:first-child")[-1] == "merge"
    assert "2.5 GiB of 8 GiB" in page.texts("#use .meter")

    assert len(page.texts("#calls tbody tr")) == 50
    page.evaluate("more.click()")
    assert len(page.texts("#calls tbody tr")) == 200
    page.evaluate("filter.value = 'failed'; filter.dispatchEvent(new Event('input'))")
    failed = ["call_variants-17 (try 1)", "call_variants-97 (try 1)"]
    for order in (failed, failed[::-1]):
        page.evaluate("document.querySelector('#calls th').click()")
        assert page.texts("#calls td:first-child") == order


def test_markup_in_any_name_stays_text(show):
    name = '</script><img src=x><a href="#x">&lt;%{x}$x$</a><!--'
    run = MadeUp(name)
    run.call(name, task=name, profiles=(GPU, CPU), waited=100, cores=1)
    run.call(f"{name}2", task="other", code=1)
    run.add(1, events.Notice("warning", name))
    page = show(run, "failed")
    page.point_at("#timeline .bars .point path")
    hover = wait_until(lambda: page.texts(".hovertext"))
    assert name in hover[0]
    for selector in ("h1", "#calls td", "#use td", "#failures pre", "li", ".bartext"):
        assert any(name in text for text in page.texts(selector)), selector
    assert name[:31] in page.texts(".legendtext")[0]
    assert page.texts("img, a") == []


def test_a_run_with_no_calls_has_a_page(show):
    assert show(MadeUp(), "failed").texts("#timeline") == ["No call has run or waited."]


def test_a_brief_failure_is_not_hidden_by_its_outline_and_a_kill_is_named(show):
    run = MadeUp()
    run.call("brief", run.call("long"), 0.1, code=1)
    run.add(0, events.Reserved("cut", "cut", 1, "cpu", {}, 1, 1024, 0, False))
    page = show(run, None)
    assert "failed or killed" in page.texts(".legendtext")
    run.add(1, events.Finished("cut", 1, "Exited", "", 1, 0))
    assert len(show(run, "failed").texts("#timeline .scatterlayer .js-line")) == 1
