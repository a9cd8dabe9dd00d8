//! `pvcheck.yaml`: the axes of a matrix.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use pvcheck_clusters::ProviderKind;
use pvcheck_model::error::Result;
use pvcheck_model::image::Pull;
use pvcheck_model::units::{FormatVersion, Scalar, Span};
use pvcheck_model::variant::{HelmMajor, VariantFile, set_values};
use pvcheck_model::version::KubernetesVersion;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, MapAccess, Visitor};
use strum::VariantNames;

use super::{Position, Sidecars, target};

pub const DEFAULT_FILE: &str = "pvcheck.yaml";

/// A matrix of variants and clusters. Paths are relative to this file.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "pvcheck.yaml")]
pub struct Config {
    /// The format version.
    pub version: Option<FormatVersion>,
    /// What to test: each a target, or a variant's keys. The default is the built-in variants.
    #[schemars(length(min = 1))]
    pub variants: Vec<Short<VariantFile>>,
    /// Keys that every variant has, unless it gives them itself.
    pub defaults: VariantFile,
    /// Sets of values, each a file or its keys. Every chart is tested with each set.
    pub values: Vec<Short<ValuesEntry>>,
    /// Major versions of Helm. Every chart is tested with each.
    pub helm: Vec<HelmMajor>,
    /// Also tests every chart in another namespace, under another release name.
    pub relocated: bool,
    /// Versions of the CSI sidecars. Every variant is tested with each entry.
    pub sidecars: Vec<Sidecars>,
    /// Where to test: each a provider, or a cluster's keys. The default is `auto`.
    #[schemars(length(min = 1))]
    pub clusters: Vec<Short<ClusterEntry>>,
    /// Kubernetes versions, for the clusters that give neither their own nor a node image.
    pub kubernetes: Vec<KubernetesVersion>,
    /// Cells to leave out.
    pub exclude: Vec<CellPattern>,
    /// Cells to add, whatever `exclude` says. One may have a `kubernetes`, `helm`, `relocated` or
    /// `sidecars` that the rest lack.
    pub include: Vec<CellPattern>,
    /// The scenarios to run, in which `*` matches anything. The default is all.
    pub scenarios: Vec<String>,
    /// The deadline of each wait, for the variants that give none.
    pub timeout: Option<Span>,
    /// Images in the local engine, and image archives.
    pub load: Vec<String>,
    /// Whether container registries may be contacted.
    pub pull: Option<Pull>,
}

/// A cluster to test on.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterEntry {
    /// The name in reports. The default is the provider's.
    pub name: Option<String>,
    /// What makes the cluster.
    pub provider: ProviderKind,
    /// This cluster's Kubernetes versions.
    pub kubernetes: Vec<KubernetesVersion>,
    /// The node image, for kind and k3d.
    pub node_image: Option<String>,
    /// How many nodes to add to the first.
    pub workers: u32,
    /// A kind or k3d config file to start from.
    pub config: Option<PathBuf>,
    /// For each registry host, the URL of a mirror.
    pub mirrors: BTreeMap<String, String>,
    /// The kubeconfig of an existing cluster.
    pub kubeconfig: Option<PathBuf>,
    /// The context of an existing cluster.
    pub context: Option<String>,
    /// The audit log of an existing cluster.
    pub audit_log: Option<PathBuf>,
    /// Lets scenarios kill the provisioner's pods on an existing cluster.
    pub allow_disruption: bool,
}

/// One set of chart values.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ValuesEntry {
    /// What is added to the variant's name. The default comes from the last file's name.
    pub name: String,
    /// Values files. A later one overrides an earlier one.
    pub files: Vec<PathBuf>,
    /// Values as for `helm --set`, with dots between nested keys. `null` removes a value.
    #[serde(deserialize_with = "set_values")]
    #[schemars(with = "BTreeMap<String, Option<Scalar>>")]
    pub set: BTreeMap<String, String>,
}

/// Selects cells. A key that is left out matches all, and in a name `*` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CellPattern {
    /// The variant's name.
    #[serde(deserialize_with = "given")]
    pub variant: Option<String>,
    /// The name of a set of values, or of a chart's `ci/NAME-values.yaml`.
    #[serde(deserialize_with = "given")]
    pub values: Option<String>,
    /// The major version of Helm.
    #[serde(deserialize_with = "given")]
    pub helm: Option<HelmMajor>,
    /// Whether the chart is relocated.
    #[serde(deserialize_with = "given")]
    pub relocated: Option<bool>,
    /// The versions of the sidecars.
    #[serde(deserialize_with = "given")]
    pub sidecars: Option<Sidecars>,
    /// The cluster's name.
    #[serde(deserialize_with = "given")]
    pub cluster: Option<String>,
    /// The Kubernetes version.
    #[serde(deserialize_with = "given")]
    pub kubernetes: Option<KubernetesVersion>,
}

/// Refuses a key with no value, which would otherwise match every cell.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(key: D) -> Result<Option<T>, D::Error> {
    let value = Option::deserialize(key)?;
    value
        .map(Some)
        .ok_or_else(|| serde::de::Error::custom("this key has no value; give one or remove it"))
}

impl Config {
    /// Reads the file. Paths in variants and clusters are left for their own checks.
    pub fn read(file: &Path) -> Result<(Self, Position)> {
        let (mut config, place) = Position::read::<Self>(file)?;
        if config.version.is_none() {
            return Err(place.error("`version` is missing; start the file with `version: 1`"));
        }
        for (key, is_empty, default) in [
            ("variants", config.variants.is_empty(), "the built-in variants"),
            ("clusters", config.clusters.is_empty(), "`auto`"),
        ] {
            if is_empty && place.has(key) {
                let cause =
                    format!("`{key}` is empty; add one, or remove the key to get {default}");
                return Err(place.at(key).error(cause));
            }
        }
        let VariantFile { name, base, chart, kustomize, .. } = &config.defaults;
        let own = [name.is_some(), base.is_some(), chart.is_some(), kustomize.is_some()];
        if let Some((key, _)) =
            ["name", "base", "chart", "kustomize"].into_iter().zip(own).find(|(_, given)| *given)
        {
            let cause = format!("`{key}` belongs to one variant, and cannot be a default");
            return Err(place.at("defaults").at(key).error(cause));
        }
        config.defaults.timeout = config.defaults.timeout.or(config.timeout);
        for (index, Short(values)) in config.values.iter_mut().enumerate() {
            values.locate(&place.at("values").at(index))?;
        }
        for image in &mut config.load {
            let archive = place.folder().join(&image);
            if archive.is_file() || [".tar", ".tgz", ".tar.gz"].iter().any(|e| image.ends_with(e)) {
                *image = archive.display().to_string();
            }
        }
        Ok((config, place))
    }
}

impl ValuesEntry {
    fn locate(&mut self, place: &Position) -> Result<()> {
        for (index, file) in self.files.iter_mut().enumerate() {
            place.at("files").at(index).locate(file)?;
        }
        if self.name.is_empty() {
            let file =
                self.files.last().ok_or_else(|| place.error("these values need a `name`"))?;
            let stem = target::stem(file);
            stem.trim_end_matches("-values")
                .trim_start_matches("values-")
                .clone_into(&mut self.name);
        }
        Ok(())
    }
}

/// An entry that may be written as one word in place of its keys. Unlike with an untagged enum, a
/// mistake among the keys keeps its own message and line.
#[derive(Clone, Debug)]
pub struct Short<T>(pub T);

pub trait FromWord: Sized {
    const WORD: &str;

    fn from_word(word: &str) -> Result<Self, String>;
}

impl FromWord for VariantFile {
    const WORD: &str = "a target";

    fn from_word(word: &str) -> Result<Self, String> {
        Ok(Self { base: Some(word.to_owned()), ..Self::default() })
    }
}

impl FromWord for ValuesEntry {
    const WORD: &str = "a values file";

    fn from_word(word: &str) -> Result<Self, String> {
        Ok(Self { files: vec![word.into()], ..Self::default() })
    }
}

impl FromWord for ClusterEntry {
    const WORD: &str = "a provider";

    fn from_word(word: &str) -> Result<Self, String> {
        let unknown = |_| format!("`{word}` is not one of {}", ProviderKind::VARIANTS.join(", "));
        Ok(Self { provider: word.parse().map_err(unknown)?, ..Self::default() })
    }
}

impl<'de, T: FromWord + Deserialize<'de>> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WordOrKeys(PhantomData)).map(Self)
    }
}

struct WordOrKeys<T>(PhantomData<T>);

impl<'de, T: FromWord + Deserialize<'de>> Visitor<'de> for WordOrKeys<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} or a mapping", T::WORD)
    }

    fn visit_str<E: serde::de::Error>(self, word: &str) -> Result<T, E> {
        T::from_word(word).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(keys))
    }
}

impl<T: FromWord + JsonSchema> JsonSchema for Short<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Short{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "anyOf": [{"type": "string", "title": T::WORD}, generator.subschema_for::<T>()],
        })
    }
}
