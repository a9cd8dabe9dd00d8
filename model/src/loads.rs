//! An image that was loaded and never used means that something else was tested in its place.

use crate::record::{CaseRecord, CellRecord, Status};

const CASE: &str = "loaded-images";

/// Gives the last cell of a whole plan a misconfigured case, if there is a `--load` that no cell
/// used.
pub fn fail_unused(cells: &mut [CellRecord]) {
    let Some((last, unused)) = unused(cells) else { return };
    let ran: Vec<_> = last.images.iter().map(|image| image.name.as_str()).collect();
    let message = format!(
        "no container used the image from --load {unused}; its name and tag must be one that the \
         manifests use: {}",
        ran.join(", ")
    );
    last.cases.push(CaseRecord {
        name: CASE.to_owned(),
        scenario: CASE.to_owned(),
        status: Status::Misconfigured,
        message,
        ..CaseRecord::default()
    });
}

/// The same as a note, for a part of a plan: a cell that runs elsewhere may use the image.
pub fn note_unused(cells: &mut [CellRecord]) {
    let Some((last, unused)) = unused(cells) else { return };
    last.notes.push(format!(
        "No container in this part of the plan used the image from --load {unused}. Unless \
         another part uses it, check its name and tag."
    ));
}

/// The last cell, and a list of the loads that no cell used.
fn unused(cells: &mut [CellRecord]) -> Option<(&mut CellRecord, String)> {
    let (last, others) = cells.split_last_mut()?;
    let mut unused = last.unused_loads.clone();
    unused.retain(|load| others.iter().all(|cell| cell.unused_loads.contains(load)));
    (!unused.is_empty()).then(|| (last, unused.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unused_load_fails_a_whole_run_and_is_a_note_in_a_part() {
        let mut whole = [vec!["a:1".into()], vec!["a:1".into(), "b:1".into()]]
            .map(|unused_loads| CellRecord { unused_loads, ..CellRecord::default() });
        let mut part = whole.clone();
        fail_unused(&mut whole);
        note_unused(&mut part);
        assert!(whole[1].notes.is_empty() && whole[1].cases[0].message.contains("--load a:1;"));
        assert!(part[1].cases.is_empty() && part[1].notes[0].contains("--load a:1."));
    }
}
