//! The cluster axis: the config's clusters, as the flags narrow and change them.

use pvcheck_clusters::{
    ClusterSpec, ContainerSpec, ExistingSpec, LocalSpec, NodeSpec, ProviderKind,
};
use pvcheck_model::error::{Error, Result};
use pvcheck_model::input::is_url;
use pvcheck_model::version::KubernetesVersion;

use crate::config::{ClusterEntry, ClusterFlags, Config, Position};

/// A cluster and the versions to run it at. With no version, the provider chooses.
#[derive(Debug, PartialEq)]
pub(super) struct ClusterAxis {
    pub entry: ClusterEntry,
    pub versions: Vec<KubernetesVersion>,
}

impl ClusterAxis {
    pub fn name(&self) -> String {
        self.entry.name.clone().unwrap_or_else(|| self.entry.provider.to_string())
    }

    /// A cluster that has a name and one version of its own needs no more to tell it apart.
    pub fn name_at(&self, version: Option<&KubernetesVersion>) -> String {
        match (version, &self.entry.name, &*self.entry.kubernetes) {
            (Some(version), Some(name), [own]) if own.bare() == version.bare() => name.clone(),
            (Some(version), ..) => format!("{}-v{}", self.name(), version.bare()),
            (None, ..) => self.name(),
        }
    }

    pub fn is_existing(&self) -> bool {
        self.entry.provider == ProviderKind::Existing
    }

    /// Whether the version is settled by something other than a list of versions.
    pub fn is_pinned(&self) -> bool {
        self.is_existing() || self.entry.node_image.is_some()
    }

    pub fn spec(&self, version: Option<&KubernetesVersion>) -> ClusterSpec {
        let ClusterEntry {
            workers,
            mirrors,
            node_image,
            config,
            kubeconfig,
            context,
            audit_log,
            ..
        } = self.entry.clone();
        let nodes = NodeSpec { kubernetes: version.cloned(), workers, mirrors };
        let containers = ContainerSpec { nodes, image: node_image, config };
        match self.entry.provider {
            ProviderKind::Auto => ClusterSpec::Auto(containers),
            ProviderKind::Kind => ClusterSpec::Kind(containers),
            ProviderKind::K3d => ClusterSpec::K3d(containers),
            ProviderKind::Local => {
                ClusterSpec::Local(LocalSpec { nodes: containers.nodes, program: None })
            }
            ProviderKind::Existing => {
                ClusterSpec::Existing(ExistingSpec { kubeconfig, context, audit_log })
            }
        }
    }
}

pub(super) fn axis(
    flags: &ClusterFlags,
    config: &Config,
    place: &Position,
) -> Result<Vec<ClusterAxis>> {
    let mut entries: Vec<_> = (config.clusters.iter().enumerate())
        .map(|(index, entry)| (entry.0.clone(), place.at("clusters").at(index)))
        .filter(|(entry, _)| flags.cluster.is_none_or(|provider| provider == entry.provider))
        .collect();
    if entries.is_empty() {
        let provider = flags.cluster.unwrap_or_default();
        entries.push((ClusterEntry { provider, ..ClusterEntry::default() }, Position::default()));
    }
    let mut clusters = Vec::new();
    for (mut entry, place) in entries {
        apply_flags(&mut entry, flags, &place)?;
        check(&entry, &place)?;
        let mut cluster = ClusterAxis { versions: entry.kubernetes.clone(), entry };
        if !cluster.is_existing() && !flags.kubernetes.is_empty() {
            cluster.versions.clone_from(&flags.kubernetes);
        } else if !cluster.is_pinned() && cluster.versions.is_empty() {
            cluster.versions.clone_from(&config.kubernetes);
        }
        if cluster.is_pinned() && cluster.versions.len() > 1 {
            return Err(place.error("a node image has one Kubernetes version, not several"));
        }
        clusters.push(cluster);
    }
    check_flags_apply(flags, &clusters)?;
    Ok(clusters)
}

fn apply_flags(entry: &mut ClusterEntry, flags: &ClusterFlags, place: &Position) -> Result<()> {
    let existing = entry.provider == ProviderKind::Existing;
    for (key, path, flag) in [
        ("config", &mut entry.config, &None),
        ("kubeconfig", &mut entry.kubeconfig, &flags.kubeconfig),
        ("auditLog", &mut entry.audit_log, &flags.audit_log),
    ] {
        match (flag, path) {
            (Some(flag), path) if existing => {
                Position::default().locate(path.insert(flag.clone()))?
            }
            (_, Some(path)) => place.at(key).locate(path)?,
            (_, None) => {}
        }
    }
    if existing {
        entry.context = flags.context.clone().or(entry.context.take());
        entry.allow_disruption |= flags.allow_disruption;
        return Ok(());
    }
    entry.workers = flags.workers.unwrap_or(entry.workers);
    // A version and a node image each settle the other, so a flag for one displaces both keys.
    if flags.node_image.is_some() {
        entry.kubernetes.clear();
    }
    if flags.node_image.is_some() || !flags.kubernetes.is_empty() {
        entry.node_image.clone_from(&flags.node_image);
    }
    Ok(())
}

fn first_given<const N: usize>(settings: [(&'static str, bool); N]) -> Option<&'static str> {
    settings.into_iter().find_map(|(name, given)| given.then_some(name))
}

fn check(entry: &ClusterEntry, place: &Position) -> Result<()> {
    let provider = entry.provider;
    let misplaced = if provider == ProviderKind::Existing {
        first_given([
            ("kubernetes", !entry.kubernetes.is_empty()),
            ("nodeImage", entry.node_image.is_some()),
            ("workers", entry.workers > 0),
            ("config", entry.config.is_some()),
            ("mirrors", !entry.mirrors.is_empty()),
        ])
    } else {
        first_given([
            ("kubeconfig", entry.kubeconfig.is_some()),
            ("context", entry.context.is_some()),
            ("auditLog", entry.audit_log.is_some()),
            ("config", provider == ProviderKind::Local && entry.config.is_some()),
        ])
    };
    if let Some(key) = misplaced {
        return Err(place.at(key).error(format_args!("`{key}` does not apply to `{provider}`")));
    }
    if provider == ProviderKind::Local && entry.node_image.is_some() {
        return Err(place.at("nodeImage").error("a node image needs kind or k3d, not `local`"));
    }
    let unnamed = entry.kubeconfig.is_none() && entry.context.as_deref().is_none_or(str::is_empty);
    if provider == ProviderKind::Existing && unnamed {
        return Err(place.error(
            "an existing cluster is never guessed; name it with --kubeconfig or --context",
        ));
    }
    if entry.name.as_ref().is_some_and(|name| name.trim().is_empty()) {
        return Err(place.at("name").error("the name is empty"));
    }
    match entry.mirrors.iter().find(|(_, url)| !is_url(url)) {
        Some((host, url)) => Err(place
            .at("mirrors")
            .at(host)
            .error(format_args!("`{url}` is not an https:// or http:// address"))),
        None => Ok(()),
    }
}

/// A flag that no cluster takes would otherwise be ignored in silence.
fn check_flags_apply(flags: &ClusterFlags, clusters: &[ClusterAxis]) -> Result<()> {
    let for_existing = first_given([
        ("--kubeconfig", flags.kubeconfig.is_some()),
        ("--context", flags.context.is_some()),
        ("--audit-log", flags.audit_log.is_some()),
    ]);
    if let Some(flag) = for_existing.filter(|_| !clusters.iter().any(ClusterAxis::is_existing)) {
        return Err(Error::Usage(format!("{flag} needs --cluster existing")));
    }
    let for_throwaway = first_given([
        ("--kubernetes", !flags.kubernetes.is_empty()),
        ("--node-image", flags.node_image.is_some()),
        ("--workers", flags.workers.is_some()),
        ("--load", !flags.loads.is_empty()),
    ]);
    match for_throwaway.filter(|_| clusters.iter().all(ClusterAxis::is_existing)) {
        Some(flag) => Err(Error::Usage(format!("{flag} does not apply to an existing cluster"))),
        None => Ok(()),
    }
}
