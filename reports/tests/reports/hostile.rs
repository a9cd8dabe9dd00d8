//! Text from a cluster stays text. Each test puts it in every field of a run.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use pulldown_cmark::{Event, Options, Parser};
use pvcheck_model::record::RunRecord;
use pvcheck_reports::{Format, Palette, Screen, findings_text, printable};

use crate::github::obeyed;
use crate::junit::all;
use crate::samples::{frozen, tainted};
use crate::screen::{actions, events, log, shown};

const PIECES: &[&str] = &[
    "\n",
    "\r",
    "\r\n",
    "\t",
    " ",
    "\0",
    "\x07",
    "\x08",
    "\x1b",
    "\x1b[0m",
    "\x1b[2J",
    "\x1b]0;title\x07",
    "\u{85}",
    "\u{9b}",
    "\u{2028}",
    "\u{202e}",
    "\u{fffe}",
    "\u{ffff}",
    "é",
    "漢",
    "::",
    ":",
    "::error::x",
    "\n::warning::x",
    "##[error]x",
    "#",
    "[",
    "%0A",
    "%",
    ",",
    "<",
    ">",
    "&",
    "\"",
    "'",
    "]]>",
    "<!--",
    "</pre>",
    "<script>",
    "<img src=x>",
    "&lt;",
    "`",
    "\n```\n",
    "~~~",
    "|",
    "\\",
    "*",
    "**b**",
    "_",
    "- ",
    "1. ",
    "[a](b)",
    "![a](b)",
    "\n# h",
    "$x$",
    "---",
];

fn hostile() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        6 => prop::sample::select(PIECES).prop_map(String::from),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(piece, 1..12).prop_map(|pieces| pieces.concat())
}

fn is_inert(text: &str) -> bool {
    text.chars()
        .all(|c| c == '\n' || !(c.is_control() || "\u{2028}\u{202e}\u{fffe}\u{ffff}".contains(c)))
}

/// A summary's structure, without its text.
fn markup(run: &RunRecord) -> Vec<String> {
    let text = Format::Markdown.render(run).unwrap();
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_MATH;
    let events = Parser::new_ext(&text, options).filter(|event| !matches!(event, Event::Text(_)));
    events.map(|event| format!("{event:?}")).collect()
}

proptest! {
    #![proptest_config(Config {
        cases: 32,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn in_a_terminal(text in hostile(), width in prop::option::of(60_usize..90)) {
        let (run, palette) = (tainted(&text), Palette { colour: false, width });
        let whole = shown(Screen { palette, ..log() }, &events(&run));
        for shown in [whole, findings_text(&run.cells[2].findings, palette), printable(&text)] {
            prop_assert!(is_inert(&shown));
            prop_assert_eq!(obeyed(&shown), [""; 0]);
        }
    }

    #[test]
    fn in_workflow_commands(text in hostile()) {
        let hostile = shown(actions(None), &events(&tainted(&text)));
        let benign = shown(actions(None), &events(&frozen()));
        let shape = |line: &str| {
            let (head, _) = line[2..].split_once("::").unwrap();
            Vec::from_iter(head.split(',').map(|part| part.split_once('=').unwrap().0.to_owned()))
        };
        let shapes = |log| obeyed(log).into_iter().map(shape).collect::<Vec<_>>();
        prop_assert!(is_inert(&hostile));
        prop_assert_eq!(shapes(&hostile), shapes(&benign));
    }

    #[test]
    fn in_xml(text in hostile()) {
        let text = Format::Junit.render(&tainted(&text)).unwrap();
        let xml = roxmltree::Document::parse(&text).unwrap();
        let counts = ["testcase", "failure", "error"].map(|tag| all(&xml, tag).len());
        prop_assert_eq!(counts, [20, 4, 2]);
        for failure in all(&xml, "failure") {
            prop_assert!(!failure.attribute("message").unwrap().contains('\n'));
        }
    }

    #[test]
    fn in_markdown(text in hostile()) {
        // The letter keeps a field that was empty from being empty in one run alone.
        prop_assert_eq!(markup(&tainted(&format!("{text}x"))), markup(&tainted("x")));
    }

    #[test]
    fn in_html(text in hostile()) {
        let page = |text: &str| Format::Html.render(&tainted(text)).unwrap();
        let marks = |page: &str| page.replace("<span class=\"", "").matches(['<', '"']).count();
        // A diff has a span for each of its lines.
        let text = text.replace('\n', "");
        let (hostile, benign) = (page(&format!("{text}x")), page("x"));
        prop_assert!(is_inert(&hostile));
        prop_assert_eq!(marks(&hostile), marks(&benign));
    }
}

#[test]
fn an_xml_reader_gets_the_text_back() {
    let text = Format::Junit.render(&tainted("<a b=\"c\">&amp;]]>\t\x1b[31m\0\u{ffff}")).unwrap();
    let xml = roxmltree::Document::parse(&text).unwrap();
    let logs = all(&xml, "system-out");
    let expected = r#"<a b="c">&amp;]]>    \u{0}\u{ffff}E1224 02:00:09"#;
    assert!(logs.iter().any(|log| log.text().unwrap().contains(expected)));
}
