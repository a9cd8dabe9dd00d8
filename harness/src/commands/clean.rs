//! `pvcheck clean`: removes the clusters that this user's kept or killed runs left.

use pvcheck_clusters::ProviderKind;
use pvcheck_host::Job;
use pvcheck_host::cache::Cache;
use pvcheck_host::tools::Tools;
use pvcheck_model::error::{Error, Result};
use pvcheck_model::record::Exit;
use strum::VariantArray;

use crate::output::print;

pub fn run() -> Result<Exit> {
    let (tools, job) = (Tools::new(Cache::for_user()?), Job::default());
    let (mut removed, mut failures) = (0, Vec::new());
    for kind in ProviderKind::VARIANTS {
        match kind.clean(&tools, &job) {
            Ok(things) => {
                removed += things.len();
                print(
                    &things.iter().map(|thing| format!("removed {thing}\n")).collect::<String>(),
                )?;
            }
            Err(error) => failures.push(format!("{kind}: {error}")),
        }
    }
    if !failures.is_empty() {
        return Err(Error::Environment(failures.join("\n")));
    }
    print(if removed == 0 { "nothing to remove\n" } else { "" })
}
