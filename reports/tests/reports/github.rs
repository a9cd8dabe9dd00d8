use std::fs;

use pvcheck_model::event::Event;
use pvcheck_model::input::Source;
use pvcheck_model::record::{CaseRecord, RunRecord, Status};
use pvcheck_reports::Format;

use crate::samples::{frozen, green, red, surveyed};
use crate::screen::{actions, events, log, shown};

/// The lines of a log that the runner would obey, besides the pair that stops and resumes it.
pub fn obeyed(log: &str) -> Vec<&str> {
    let mut resume = None;
    let mut commands = Vec::new();
    for line in log.split(['\n', '\r']) {
        if let Some(token) = &resume {
            resume = resume.clone().filter(|_| line != token);
        } else if let Some(token) = line.strip_prefix("::stop-commands::") {
            resume = Some(format!("::{token}::"));
        } else if line.trim_start().starts_with("::") || line.contains("##[") {
            commands.push(line);
        }
    }
    assert_eq!(resume, None, "commands were never resumed");
    commands
}

fn failing(causes: usize, message: &str) -> RunRecord {
    let mut run = green();
    run.cells[0].cases.extend((0..causes).map(|number| CaseRecord {
        name: format!("case-{number}"),
        status: Status::Failed,
        message: format!("{number} {message}"),
        details: "```\nlast seen".into(),
        ..CaseRecord::default()
    }));
    run
}

#[test]
fn a_cause_is_pinned_to_its_line_and_encoded() {
    let mut run = red();
    run.cells[0].cases.truncate(2);
    let finding = &mut run.cells[0].cases[1].findings[0];
    finding.source = Some(Source::at("./a,b:c%.yaml", 42));
    finding.message = "100%: a, b".into();
    finding.object = None;
    finding.fix.as_mut().unwrap().snippet = Some("a\r\nb\n".into());
    assert_eq!(
        obeyed(&shown(actions(None), &events(&run))),
        ["::error file=a%2Cb%3Ac%25.yaml,line=42,title=pvcheck%3A claim-lifecycle [fast]%3A \
             failed::\
          100%25: a, b%0AWhere: ./a,b:c%25.yaml:42%0AFix: add this rule to Role \
          storage/example-leader\
          %0Aa%0Ab%0AIn next.kind-1_34: claim-lifecycle [fast]"]
    );
}

#[test]
fn annotations_keep_to_ten_of_4096_characters() {
    let text = shown(actions(None), &[Event::RunFinished(failing(25, "cause").into())]);
    let commands = obeyed(&text);
    assert_eq!(commands.len(), 10);
    assert!(commands[9].contains("16 more errors"), "{}", commands[9]);

    let mut run = red();
    run.cells[0].cases[1].findings[0].fix.as_mut().unwrap().snippet = Some("x".repeat(9000));
    let text = shown(actions(None), &events(&run));
    let message = obeyed(&text)[0].splitn(3, "::").last().unwrap().replace("%0A", "\n");
    assert!((4000..=4096).contains(&message.chars().count()));
}

#[test]
fn what_does_not_fail_the_run_is_a_warning() {
    let text = shown(actions(None), &events(&frozen()));
    let warnings: Vec<_> =
        obeyed(&text).into_iter().filter(|line| line.starts_with("::warning")).collect();
    let expected = ["newly needs", "newly granted", "known failure", "no resizer yet", "flaky"];
    assert_eq!(warnings.len(), expected.len());
    assert!(
        warnings.iter().zip(expected).all(|(line, words)| line.contains(words)),
        "{warnings:#?}"
    );
    assert_eq!(obeyed(&shown(actions(None), &events(&green()))), [""; 0]);
}

#[test]
fn relayed_text_is_bracketed_by_a_fresh_token_and_only_in_actions() {
    let mut unfinished = events(&red());
    unfinished.pop();
    let [first, second] = [(); 2].map(|()| shown(actions(None), &unfinished));
    assert!(first.starts_with("::stop-commands::") && obeyed(&first).is_empty());
    assert_ne!(first.lines().next(), second.lines().next());
    assert!(!shown(log(), &events(&red())).contains("::"));
}

#[test]
fn the_summary_names_the_cause_the_fix_and_each_outcome() {
    let text = Format::Markdown.render(&frozen()).unwrap();
    for expected in [
        "## ❌ pvcheck: Failed",
        "may not get leases.coordination.k8s.io",
        "```yaml\n- apiGroups",
        "```diff\n--- charts",
        "(flaky)",
        "no resizer yet",
        "2 new failures",
        "| ✅ | stable | kind-1.34 | 5 passed, 1 skipped | 31.5s |",
    ] {
        assert!(text.contains(expected), "no `{expected}` in:\n{text}");
    }
}

#[test]
fn the_summary_folds_the_skips_and_says_how_to_demand_what_works() {
    let text = Format::Markdown.render(&surveyed("a | b")).unwrap();
    for expected in [
        "<summary>4 skipped, for 2 reasons</summary>",
        "| `block` | ➖ absent | a \\| b |",
        "```yaml\ncapabilities:\n  clone: true\n```",
    ] {
        assert!(text.contains(expected), "no `{expected}` in:\n{text}");
    }
}

#[test]
fn the_summary_is_appended_and_the_file_stays_under_one_mib() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("summary");
    let earlier = "an earlier command\n".repeat(50_000);
    fs::write(&path, &earlier).unwrap();
    shown(actions(Some(&path)), &[Event::RunFinished(failing(500, &"long ".repeat(80)).into())]);
    let text = fs::read_to_string(&path).unwrap();
    let ours = text.strip_prefix(&earlier).unwrap();
    assert!(
        text.len() <= 1 << 20 && ours.contains("pvcheck: Failed") && ours.contains("cut short")
    );
    assert_eq!(ours.matches("````").count() % 2, 0, "a fence is left open");
}

#[test]
fn a_summary_that_cannot_be_written_is_only_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let text = shown(actions(Some(folder.path())), &events(&red()));
    assert!(text.contains("warning: cannot write the step summary") && obeyed(&text).len() == 1);
}
