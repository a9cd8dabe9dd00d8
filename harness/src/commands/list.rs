//! `pvcheck list`.

use pvcheck_model::error::Result;
use pvcheck_model::record::Exit;

use crate::output::print;

pub fn run() -> Result<Exit> {
    let scenarios = pvcheck_suites::SCENARIOS.iter().map(|entry| {
        (
            entry.name.to_owned(),
            format!("{}{}", entry.proves, if entry.is_opt_in() { " (opt-in)" } else { "" }),
        )
    });
    let sections = [
        ("Variants, for `pvcheck run NAME`", pvcheck_fixtures::variants()),
        ("Scenarios, for `--scenario NAME`", scenarios.collect()),
        ("Reproductions, for `pvcheck repro NAME`", pvcheck_fixtures::reproductions()),
    ];
    print(&sections.map(|(title, rows)| section(title, &rows)).join("\n"))
}

fn section(title: &str, rows: &[(String, String)]) -> String {
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let rows: String =
        rows.iter().map(|(name, about)| format!("  {name:width$}  {about}\n")).collect();
    format!("{title}:\n{rows}")
}
