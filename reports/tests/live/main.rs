//! Uses `report.html` in a real browser.

#![expect(clippy::unwrap_used, reason = "a test's helpers may panic too")]

mod browser;
#[expect(dead_code, reason = "the other tests use the rest")]
#[path = "../data/samples.rs"]
mod samples;

use browser::{Browser, DOWN, ENTER, ESCAPE, RIGHT};
use pvcheck_model::record::RunRecord;
use pvcheck_reports::Format;
use samples::{frozen, green, large, red, surveyed, tainted};
use serde_json::json;

/// Opens the page from a folder that holds nothing else.
fn show(browser: &Browser, run: &RunRecord) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("report.html");
    std::fs::write(&file, Format::Html.render(run).unwrap()).unwrap();
    browser.open(&file);
}

fn opened(run: &RunRecord) -> Browser {
    let browser = Browser::start();
    show(&browser, run);
    browser
}

fn focused(browser: &Browser) -> String {
    let name =
        "document.activeElement.title || document.activeElement.closest('summary')?.textContent";
    browser.eval(name).as_str().unwrap_or("nothing").into()
}

#[test]
fn a_failure_reads_as_cause_fix_timeline_and_logs_with_or_without_scripts() {
    let (run, browser) = (red(), Browser::start());
    let finding = &run.cells[0].findings[0];
    let snippet = finding.fix.as_ref().unwrap().snippet.as_deref().unwrap();
    for scripts in [false, true] {
        browser.devtools("Emulation.setScriptExecutionDisabled", json!({"value": !scripts}));
        show(&browser, &run);
        let story =
            browser.visible(".problem h4, .problem .copyable pre, .timeline .event, .logs pre");
        let [cause, fix, event, logs] = &story[..] else { panic!("{story:#?}") };
        assert_eq!([cause, fix], [&finding.message, snippet]);
        assert!(event.contains("ExternalProvisioning"), "{event}");
        assert_eq!(logs.matches("error retrieving resource lock").count(), 1, "{logs}");
        assert_eq!(browser.visible("#search, .problem .copy").len(), if scripts { 2 } else { 0 });
    }

    let steps = browser.visible(".timeline .step").len();
    browser.click(".timeline input");
    assert_eq!(browser.visible(".timeline .step").len(), steps + 1);

    browser.devtools(
        "Browser.grantPermissions",
        json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}),
    );
    browser.click(".problem .copy");
    assert_eq!(browser.eval("navigator.clipboard.readText()"), snippet);
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn filters_narrow_the_cases_and_escape_clears_them() {
    let browser = opened(&frozen());
    let cases = || browser.visible(".cases tbody th");
    browser.click(".chip[data-outcome=flaky]");
    browser.click(".chip[data-outcome='expected failure']");
    assert_eq!(cases(), ["expand", "claim-lifecycle [fast]"]);
    assert_eq!(browser.visible("#shown"), ["2 cases in 1 cell"]);
    assert_eq!(browser.visible("#grid a:not(.dimmed)").len(), 1);

    // The text holds j, k and t, which are commands only outside the box.
    browser.press(&format!("{ESCAPE}/NEXT kind-1.34 leases"));
    assert_eq!(cases(), ["claim-lifecycle [fast]", "no-forbidden"]);
    browser.press(" junk");
    assert_eq!((cases().len(), browser.visible("#nothing").len()), (0, 1));
    browser.press(ESCAPE);
    assert_eq!(browser.visible(".cell").len(), 5);
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn skips_stay_folded_until_a_filter_asks_for_them() {
    let browser = opened(&surveyed("opt-in"));
    assert_eq!(browser.visible(".skips summary, .skips th"), ["4 skipped, for 2 reasons"]);
    assert_eq!(browser.visible(".capabilities pre"), ["capabilities:\n  clone: true\n"]);
    browser.click(".phases summary");
    assert!(browser.visible(".phases tr")[1].starts_with("scenarios21.5s"));

    browser.click(".chip[data-outcome=skipped]");
    assert_eq!(browser.visible(".cases tbody th")[0], "burst, slow, slower");
    assert_eq!(browser.visible("#shown"), ["4 cases in 1 cell"]);
    browser.press(ESCAPE);
    assert!(browser.visible(".skips th").is_empty());
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn keys_reach_every_cell_gravest_first() {
    let browser = opened(&frozen());
    browser.press("j");
    assert!(focused(&browser).contains("next on kind-1.34"));
    browser.press("jjjjjk");
    assert!(focused(&browser).contains("nfs on kind-1.34"));
    assert!(browser.visible("figure").is_empty());
    browser.press(&format!("j{ENTER}"));
    assert!(browser.visible("figcaption")[0].contains("median 1.10s · p95 3.30s"));

    browser.eval("document.querySelector('#grid a').focus()");
    browser.press(&format!("{RIGHT}{DOWN}{DOWN}"));
    assert_eq!(focused(&browser), "next.kind-1_33: 1 harness error");
    browser.press(ENTER);
    assert!(focused(&browser).contains("next on kind-1.33"), "{}", focused(&browser));
}

#[test]
fn the_theme_follows_the_system_until_it_is_switched() {
    let browser = Browser::start();
    let is_dark =
        || browser.eval("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128");
    for (scheme, dark) in [("light", false), ("dark", true)] {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        browser.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
        show(&browser, &green());
        assert_eq!(is_dark(), dark);
        browser.press("t");
        assert_eq!(is_dark(), !dark);
    }
}

#[test]
fn text_from_a_cluster_stays_text() {
    let elements =
        "[...document.querySelectorAll('*')].map((e) => e.tagName + e.getAttributeNames()).join()";
    let browser = opened(&tainted("x"));
    let benign = browser.eval(elements);
    let hostile = "'\"></pre></title></script><script>document.title=1</script><img src=x \
        onerror=1><!--&amp;";
    show(&browser, &tainted(hostile));
    assert_eq!(browser.eval(elements), benign);
    assert!(browser.visible(".logs pre")[0].starts_with(hostile));
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn ten_thousand_cases_are_all_there_to_find() {
    let browser = opened(&large(10_000));
    assert_eq!(browser.eval("document.querySelectorAll('.cases tbody tr').length"), 10_000);
    browser.click("#grid tbody tr:last-child td:last-child a");
    assert!(focused(&browser).contains("driver-99 on kind-1.34"));
    browser.click(".chip[data-outcome=failed]");
    assert_eq!(browser.visible("#shown"), ["152 cases in 76 cells"]);
    assert_eq!(browser.eval("performance.getEntriesByType('resource').length"), 0);
}
