//! Takes out the flags that a newer sidecar would exit on, so that the run can show what else the
//! change of version breaks.

use pvcheck_diagnosis::programs::settings::{Form, Setting};
use pvcheck_diagnosis::programs::{Program, Version};

const GATES: &str = "feature-gates";

/// One setting that was taken out.
pub struct Removal {
    pub what: String,
    pub advice: String,
}

/// Removes from `args` what the version `from` has, and the version `to` does not.
pub fn remove(
    args: &mut Vec<String>,
    program: Program,
    from: Option<Version>,
    to: Version,
) -> Vec<Removal> {
    let lost = program.settings().filter(|Setting { versions, .. }| {
        !versions.contains(to) && from.is_none_or(|from| versions.contains(from))
    });
    let removal = |setting: &Setting| {
        let advice = match setting.form {
            Form::Gate => remove_gate(args, setting.name).then_some("take the gate out")?.into(),
            Form::Value => {
                args.drain(uses(args, setting.name, true).pop()?.0);
                "take the flag out".into()
            }
            Form::Switch(successor) => {
                let (words, value) = uses(args, setting.name, false).pop()?;
                let new = format!("--{successor}={}", value.as_deref().unwrap_or("true"));
                args.splice(words, [new.clone()]);
                format!("write {new}")
            }
        };
        Some(Removal { what: setting.to_string(), advice })
    };
    lost.filter_map(removal).collect()
}

/// The words that each use of a flag takes up, and its value.
fn uses(
    args: &[String],
    flag: &str,
    takes_value: bool,
) -> Vec<(std::ops::Range<usize>, Option<String>)> {
    let at = |(index, word): (usize, &String)| {
        let rest = word.strip_prefix('-')?.trim_start_matches('-').strip_prefix(flag)?;
        match (rest.strip_prefix('='), args.get(index + 1)) {
            (Some(value), _) => Some((index..index + 1, Some(value.to_owned()))),
            _ if !rest.is_empty() => None,
            (None, Some(next)) if takes_value => Some((index..index + 2, Some(next.clone()))),
            (None, _) => Some((index..index + 1, None)),
        }
    };
    args.iter().enumerate().filter_map(at).collect()
}

fn remove_gate(args: &mut Vec<String>, gate: &str) -> bool {
    let mut found = false;
    for (words, list) in uses(args, GATES, true).into_iter().rev() {
        let pairs = list.iter().flat_map(|list| list.split(','));
        let (gone, kept): (Vec<_>, Vec<_>) =
            pairs.partition(|pair| pair.split('=').next().map(str::trim) == Some(gate));
        if !gone.is_empty() {
            found = true;
            args.splice(words, (!kept.is_empty()).then(|| format!("--{GATES}={}", kept.join(","))));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_retired_setting_goes_and_its_neighbours_stay() {
        use Program::{Attacher, Resizer, Snapshotter};
        for (kind, before, after) in [
            (Attacher, "-v=1 --connection-timeout 5s --timeout=1s", "-v=1 --timeout=1s"),
            (Resizer, "-feature-gates RecoverVolumeExpansionFailure=true -v=1", "-v=1"),
            (
                Snapshotter,
                "--enable-volume-group-snapshots=false -v=1",
                "--feature-gates=CSIVolumeGroupSnapshot=false -v=1",
            ),
        ] {
            let mut args = before.split(' ').map(str::to_owned).collect();
            assert_eq!(remove(&mut args, kind, None, Version(9, 0, 0)).len(), 1);
            assert_eq!(args.join(" "), after);
        }
    }
}
