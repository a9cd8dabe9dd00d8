use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use pvcheck_model::record::{CellId, RunRecord};
use pvcheck_reports::{Format, OutFolder, Reporters, Screen, read_run, write_reports};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::samples::{FROZEN, frozen, green, large, red};
use crate::screen::{events, log};

fn report(run: &RunRecord, out: &Path, screen: Screen) -> std::io::Result<()> {
    let mut reporters = Reporters::on(screen, Some(OutFolder::open(out)?));
    events(run).iter().for_each(|event| reporters.event(event));
    reporters.finish()
}

/// Every file but the written, and every empty folder.
fn listing(folder: &Path) -> Vec<String> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    let leaves = entries.filter(|entry| {
        fs::read_dir(entry.path()).map_or(true, |mut inside| inside.next().is_none())
    });
    let names =
        leaves.map(|entry| entry.path().strip_prefix(folder).unwrap().display().to_string());
    names.filter(|name| name != ".pvcheck-files").collect()
}

fn cell(variant: &str) -> CellId {
    CellId { variant: variant.into(), cluster: "c".into() }
}

#[test]
fn the_frozen_version_1_record_opens_whole() {
    fn assert_kept(old: &Value, new: &Value, at: &str) {
        match old {
            Value::Object(fields) => fields.iter().for_each(|(key, old)| {
                let at = format!("{at}/{key}");
                assert_kept(old, new.get(key).unwrap_or_else(|| panic!("{at} is lost")), &at);
            }),
            Value::Array(items) => {
                assert_eq!(Some(items.len()), new.as_array().map(Vec::len), "{at}");
                items.iter().enumerate().for_each(|(index, old)| assert_kept(old, &new[index], at));
            }
            _ => assert_eq!(old, new, "{at}"),
        }
    }
    let run = read_run(Path::new("tests/data/run-v1.json")).unwrap();
    let again = serde_json::from_str(&Format::Json.render(&run).unwrap()).unwrap();
    assert_kept(&serde_json::from_str(FROZEN).unwrap(), &again, "");
}

#[test]
fn a_record_opens_however_it_was_saved_and_with_fields_from_the_future() {
    let folder = tempdir().unwrap();
    let windows = format!("\u{feff}{}", FROZEN.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let future = FROZEN.replace("\"seconds\"", "\"added\": 1, \"seconds\"");
    for bytes in [wide, windows.into_bytes(), future.into_bytes()] {
        fs::write(folder.path().join("run.json"), bytes).unwrap();
        assert_eq!(read_run(folder.path()), Ok(frozen()));
    }
}

#[test]
fn a_bad_record_is_refused_with_its_place_and_cause() {
    let folder = tempdir().unwrap();
    assert!(read_run(folder.path()).unwrap_err().to_string().contains("run.json: No such file"));
    for (text, expected) in [
        ("", "run.json: the file is empty"),
        ("{\n\"format_version\": 1,\n\"cel", "run.json:3: the file is cut short"),
        ("<testsuites/>", "run.json:1: not a run.json of pvcheck"),
        (r#"{"findings": []}"#, "run.json: not a run.json of pvcheck: it has no `format_version`"),
        (r#"{"cells": 7, "format_version": 2}"#, "run.json: format version 2 is unknown"),
        (
            "{\"format_version\": 1,\n\"cells\": [{\"cases\": [{\"status\": \"ok\"}]}]}",
            "run.json:2: unknown variant `ok`",
        ),
        (&"[".repeat(100_000), "run.json:1: "),
    ] {
        fs::write(folder.path().join("run.json"), text).unwrap();
        let error = read_run(folder.path()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_closed_screen_loses_no_file() {
    let out = tempdir().unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    report(&red(), out.path(), Screen { writer: Box::new(writer), ..log() }).unwrap();
    assert_eq!(listing(out.path()), ["fix.yaml", "junit.xml", "report.html", "run.json"]);
    assert_eq!(read_run(out.path()), Ok(red()));
}

#[test]
fn a_file_that_cannot_be_written_is_named_and_stops_no_other() {
    let out = tempdir().unwrap();
    fs::create_dir_all(out.path().join("junit.xml/mine")).unwrap();
    let error = report(&red(), out.path(), log()).unwrap_err();
    assert!(error.to_string().contains("junit.xml"), "{error}");
    assert_eq!(listing(out.path()), ["fix.yaml", "junit.xml/mine", "report.html", "run.json"]);
}

#[test]
fn a_report_is_replaced_and_never_rewritten_in_place() {
    let folder = tempdir().unwrap();
    let out = OutFolder::open(folder.path()).unwrap();
    let write = |run| write_reports(&run, &[Format::Json], &out).remove(0).unwrap();
    let reader = fs::File::open(write(green())).unwrap();
    assert_ne!(write(large(10)).metadata().unwrap().ino(), reader.metadata().unwrap().ino());
    assert_eq!(serde_json::from_reader::<_, RunRecord>(reader).unwrap(), green());
}

#[test]
fn a_second_run_removes_our_stale_files_and_none_of_the_users() {
    let folder = tempdir().unwrap();
    let at = |name| folder.path().join(name);
    let out = OutFolder::open(folder.path()).unwrap();
    out.create_evidence(&cell("a"), "logs/pod.log").unwrap().write_all(b"line").unwrap();
    out.create_evidence(&cell("b"), "events.json").unwrap();
    write_reports(&frozen(), &Format::STANDARD, &out);
    drop(out);
    for users in ["notes.txt", "cells/b.c/mine.txt", "fix.yaml"] {
        fs::write(at(users), "mine").unwrap();
    }

    drop(OutFolder::open(folder.path()).unwrap());
    assert_eq!(listing(folder.path()), ["cells/b.c/mine.txt", "fix.yaml", "notes.txt"]);
    report(&red(), folder.path(), log()).unwrap();
    assert_eq!(fs::read_to_string(at("fix.yaml.1.bak")).unwrap(), "mine");
    assert!(fs::read_to_string(at("fix.yaml")).unwrap().contains("kind: Role"));
}

#[test]
fn rendering_another_run_removes_our_fixes_and_keeps_the_rest() {
    let folder = tempdir().unwrap();
    let render = |run| {
        let out = OutFolder::amend(folder.path()).unwrap();
        out.create_evidence(&cell("a"), "audit.log").unwrap();
        assert!(write_reports(&run, &[Format::Json], &out).iter().all(Result::is_ok));
        listing(folder.path())
    };
    assert_eq!(render(red()), ["cells/a.c/audit.log", "fix.yaml", "run.json"]);
    fs::write(folder.path().join("fix-policy.json"), "mine").unwrap();
    assert_eq!(render(green()), ["cells/a.c/audit.log", "fix-policy.json", "run.json"]);

    render(red());
    fs::write(folder.path().join("fix.yaml"), "edited").unwrap();
    render(green());
    drop(OutFolder::open(folder.path()).unwrap());
    assert_eq!(listing(folder.path()), ["fix-policy.json", "fix.yaml"]);
}

#[test]
fn nothing_outside_the_folder_is_removed_written_or_copied() {
    let folder = tempdir().unwrap();
    let at = |name| folder.path().join(name);
    fs::create_dir_all(at("out")).unwrap();
    fs::create_dir_all(at("shard/cells/a.c/logs")).unwrap();
    fs::write(at("precious"), "mine").unwrap();
    fs::write(at("shard/cells/a.c/logs/pod.log"), "line").unwrap();
    symlink(at("precious"), at("shard/cells/a.c/link")).unwrap();
    symlink(folder.path(), at("out/up")).unwrap();
    let entries = [json!("../precious"), json!(at("precious")), json!("up/precious"), json!("")];
    let written = entries.map(|path| format!("{}\n", json!({"path": path}))).concat();
    fs::write(at("out/.pvcheck-files"), written + "{\"half a li").unwrap();

    let out = OutFolder::open(&at("out")).unwrap();
    assert!(out.create_evidence(&cell("a"), "../../../precious").is_err());
    out.copy_evidence(&cell("a"), &at("shard")).unwrap();
    assert_eq!(fs::read_to_string(at("precious")).unwrap(), "mine");
    assert_eq!(listing(&at("out")), ["cells/a.c/logs/pod.log"]);
}

#[test]
fn two_runs_cannot_share_a_folder() {
    let folder = tempdir().unwrap();
    let first = OutFolder::open(folder.path()).unwrap();
    first.create_evidence(&cell("a"), "audit.log").unwrap();
    assert_eq!(OutFolder::open(folder.path()).unwrap_err().kind(), ErrorKind::ResourceBusy);
    assert_eq!(listing(folder.path()), ["cells/a.c/audit.log"]);
}

#[test]
fn different_fixes_are_joined_and_also_kept_by_cell() {
    let mut run = large(30);
    for (cell, name) in run.cells.iter_mut().zip(["one", "one", "two"]) {
        let mut repair = red().cells.remove(0).repair.unwrap();
        repair.verified = name == "one";
        repair.manifest = repair.manifest.map(|text| text.replace("example-leader", name));
        let statements = json!([{"Sid": "A", "Action": "shared"}, {"Sid": "B", "Action": name}]);
        repair.policy = Some(json!({"Statement": statements}).to_string());
        cell.repair = Some(repair);
    }
    let out = tempdir().unwrap();
    report(&run, out.path(), log()).unwrap();
    let read = |name| fs::read_to_string(out.path().join(name)).unwrap();

    let joined = read("fix.yaml");
    let names: Vec<_> = joined
        .split("\n---\n")
        .map(|part| part.split("name: ").nth(1).unwrap()[..3].to_owned())
        .collect();
    assert_eq!(names, ["one", "two"]);
    assert!(joined.contains("# For driver-0.kind-1_27 (not verified)\n"), "{joined}");
    assert_eq!(
        Some(read("cells/driver-0.kind-1_27/fix.yaml")),
        run.cells[2].repair.clone().unwrap().manifest
    );
    let policy: Value = serde_json::from_str(&read("fix-policy.json")).unwrap();
    assert_eq!(
        policy["Statement"],
        json!([{"Action": "shared"}, {"Action": "one"}, {"Action": "two"}])
    );
}
