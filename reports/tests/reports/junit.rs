use std::collections::HashSet;

use pvcheck_reports::Format;
use roxmltree::{Document, Node};

use crate::samples::{frozen, large, red};

pub fn all<'a>(xml: &'a Document, tag: &str) -> Vec<Node<'a, 'a>> {
    xml.descendants().filter(|node| node.has_tag_name(tag)).collect()
}

fn child<'a>(xml: &'a Document, class: &str, name: &str, tag: &str) -> Node<'a, 'a> {
    let named = |case: &Node| {
        case.attribute("classname") == Some(class) && case.attribute("name") == Some(name)
    };
    let case = all(xml, "testcase").into_iter().find(named).unwrap();
    case.children().find(|node| node.has_tag_name(tag)).unwrap()
}

#[test]
fn suites_are_flat_and_every_case_is_named_timed_and_unique() {
    let mut run = frozen();
    let twin = run.cells[0].cases[1].clone();
    run.cells[0].cases.push(twin);
    let text = Format::Junit.render(&run).unwrap();
    let xml = Document::parse(&text).unwrap();
    let root = xml.root_element();
    assert!(root.has_tag_name("testsuites"));
    assert!(all(&xml, "testsuite").iter().all(|suite| suite.parent() == Some(root)));

    let mut keys = HashSet::new();
    for case in all(&xml, "testcase") {
        let class = case.attribute("classname").unwrap();
        assert_eq!(class.matches('.').count(), 1, "Jenkins would split {class} in the wrong place");
        assert!(case.attribute("time").unwrap().parse::<f64>().is_ok());
        assert!(keys.insert((class, case.attribute("name").unwrap())));
    }
    for (total, tag) in [("tests", "testcase"), ("failures", "failure"), ("errors", "error")] {
        assert_eq!(root.attribute(total).unwrap(), all(&xml, tag).len().to_string());
    }
    assert_eq!(keys.len(), 21);
}

#[test]
fn the_cause_is_in_the_message_and_the_body() {
    let run = red();
    let text = Format::Junit.render(&run).unwrap();
    let xml = Document::parse(&text).unwrap();
    let part = |tag| child(&xml, "next.kind-1_34", "claim-lifecycle [fast]", tag);
    let cause = &run.cells[0].findings[0].message;
    assert_eq!(part("failure").attribute("message").unwrap(), cause);
    assert_eq!(part("failure").attribute("type"), Some("rbac-denied"));
    let body = part("failure").text().unwrap();
    assert!(body.starts_with(cause) && body.contains("last seen: Pending"), "{body}");
    assert!(body.contains("rbac.yaml:42") && body.contains(r#"verbs: ["get"]"#), "{body}");
    assert!(part("system-out").text().unwrap().contains("error retrieving resource lock"));
}

#[test]
fn a_set_up_failure_is_a_case_whose_text_prow_shows() {
    let text = Format::Junit.render(&frozen()).unwrap();
    let xml = Document::parse(&text).unwrap();
    for tag in ["error", "system-err"] {
        assert!(
            child(&xml, "next.kind-1_33", "install", tag).text().unwrap().contains("no space left")
        );
    }
}

#[test]
fn tolerated_and_lost_cases_are_told_apart() {
    let text = Format::Junit.render(&frozen()).unwrap();
    let xml = Document::parse(&text).unwrap();
    for (name, tag, kind, message) in [
        ("expand", "skipped", "expected-failure", "no resizer yet"),
        ("claim-lifecycle [fast]", "flakyFailure", "failed", "not Running"),
        ("snapshot-restore", "skipped", "known-failure", "AWS refused"),
        ("leader-election", "failure", "newly-skipped", "no lock"),
        ("burst", "failure", "vanished", "absent"),
    ] {
        let node = child(&xml, "stable.kind-1_33", name, tag);
        assert_eq!(node.attribute("type"), Some(kind));
        assert!(node.attribute("message").unwrap().contains(message), "{name}");
    }
}

#[test]
fn a_flood_keeps_its_head_and_tail_in_64_kib() {
    let mut run = red();
    run.cells[0].cases.truncate(2);
    let case = &mut run.cells[0].cases[1];
    case.logs[1].text = format!("{}the last line", "flood\n".repeat(100_000));
    case.details = "long\n".repeat(100_000);
    let text = Format::Junit.render(&run).unwrap();
    assert!(text.len() < 64 << 10, "{}", text.len());
    assert!(text.contains("Version: v6.0.0") && text.contains("the last line"));
}

#[test]
fn the_file_stays_under_gitlabs_limit_however_text_escapes() {
    let mut run = large(10);
    let mut case = red().cells.remove(0).cases.remove(1);
    case.details = "\"".repeat(17_000);
    case.logs[1].text = "\"".repeat(33_000);
    run.cells[0].cases = vec![case; 105];
    let bytes = Format::Junit.render(&run).unwrap().len();
    assert!((10_000_000..30_000_000).contains(&bytes), "{bytes}");
}
