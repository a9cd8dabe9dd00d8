//! `pvcheck schema`: prints the JSON Schema of a file that users write.

use clap::ValueEnum;
use pvcheck_model::error::Result;
use pvcheck_model::record::Exit;
use pvcheck_model::reproduction::Reproduction;
use pvcheck_model::variant::VariantFile;
use pvcheck_suites::Script;
use schemars::generate::SchemaSettings;

use crate::config::Config;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// The file to describe
    #[arg(value_enum, default_value_t = File::Config)]
    file: File,
}

#[derive(Clone, Copy, ValueEnum)]
enum File {
    /// pvcheck.yaml
    Config,
    /// A variant in a file of its own
    Variant,
    /// A scenario of your own
    Scenario,
    /// A reproduction's repro.yaml
    Repro,
}

pub fn run(args: Args) -> Result<Exit> {
    // Draft 7 is the newest that all the common editors know.
    let generator = SchemaSettings::draft07().into_generator();
    let mut schema = match args.file {
        File::Config => generator.into_root_schema_for::<Config>(),
        File::Repro => generator.into_root_schema_for::<Reproduction>(),
        File::Variant => generator.into_root_schema_for::<VariantFile>(),
        File::Scenario => generator.into_root_schema_for::<Script>(),
    };
    // A variant within pvcheck.yaml has no version, so its type cannot demand one.
    schema.ensure_object().entry("required").or_insert_with(|| ["version"].into());
    print(&format!("{:#}\n", schema.as_value()))
}
