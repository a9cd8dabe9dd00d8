//! A known program as one container runs it: its version, its flags and where it works.

use std::fmt;

use k8s_openapi::api::core::v1::Container;
use pvcheck_model::k8s::prelude::*;

use super::release::{Pod, Workload};
use crate::programs::layout::{Sidecar, SidecarKind};
use crate::programs::{CommandLine, LOCAL_PATH_NAME, Program, Version};

/// The variable in which provisioners that are built on sig-storage-lib take their name.
const NAME_VARIABLE: &str = "PROVISIONER_NAME";
/// Where local-path-provisioner runs its helper pods unless it is told otherwise.
const LOCAL_PATH_HOME: &str = "local-path-storage";

pub(super) struct Instance<'a> {
    pub program: Program,
    pub workload: &'a Workload<'a>,
    pub container: &'a Container,
    pub line: CommandLine,
    /// The version that the image's tag gives, where the image is the program's own.
    pub version: Option<Version>,
    /// The provisioner name or driver name that it serves, where the manifest gives it.
    pub serves: Option<String>,
    /// Whether its flags are hidden in a script.
    pub is_wrapped: bool,
}

impl<'a> Instance<'a> {
    pub fn all_in(pod: &Pod<'a>) -> Vec<Self> {
        let sidecars = pod.layout.sidecars.iter().filter_map(|it| Self::sidecar(pod, it));
        // Beside CSI sidecars, a container that is named after a provisioner is the driver.
        let others = pod.others().filter(|_| pod.layout.sidecars.is_empty());
        sidecars.chain(others.filter_map(|it| Self::provisioner(pod, it))).collect()
    }

    fn sidecar(pod: &Pod<'a>, sidecar: &Sidecar<'a>) -> Option<Self> {
        let program = sidecar.kind.program()?;
        // A redistributor that renames an image may also number it in its own way.
        let is_upstream = sidecar.container.image_name().contains(sidecar.kind.name());
        Some(Self {
            program,
            workload: pod.workload,
            container: sidecar.container,
            line: sidecar.command_line.clone(),
            version: sidecar.tag().filter(|_| is_upstream).and_then(Version::of_tag),
            serves: pod.layout.driver().and_then(|driver| driver.name.clone()),
            is_wrapped: sidecar.is_wrapped(),
        })
    }

    /// A provisioner that is no CSI sidecar. Many programs have the word in their name, so it takes
    /// a provisioner name to be sure.
    fn provisioner(pod: &Pod<'a>, container: &'a Container) -> Option<Self> {
        let line = CommandLine::of(container);
        let given = line.value("provisioner-name").or(line.variable(NAME_VARIABLE));
        let (program, serves) = match Program::of(container)? {
            Program::LocalPath => (Program::LocalPath, Some(given.unwrap_or(LOCAL_PATH_NAME))),
            Program::Provisioner if container.variable(NAME_VARIABLE).is_some() => {
                (Program::Provisioner, given)
            }
            _ => return None,
        };
        let tag = container.image.text().split('@').next()?.rsplit(':').next();
        Some(Self {
            program,
            workload: pod.workload,
            container,
            version: tag.and_then(Version::of_tag),
            serves: serves.filter(|name| line.is_settled(name)).map(str::to_owned),
            is_wrapped: false,
            line,
        })
    }

    /// Its version, where the source of that version was read.
    pub fn known_version(&self) -> Option<Version> {
        self.version.filter(|version| self.program.releases().knows(*version))
    }

    /// Whether it asks for leader election, by the flag's present name or its first.
    pub fn elects(&self) -> bool {
        let flags = ["leader-election", "enable-leader-election"];
        flags.iter().any(|flag| self.line.switch(flag) == Some(true))
    }

    /// The namespace that it works in.
    pub fn home(&self) -> &str {
        let own = &self.workload.account.namespace;
        if self.program != Program::LocalPath {
            return own;
        }
        let default = match self.container.variable("POD_NAMESPACE") {
            Some(_) => self.line.variable("POD_NAMESPACE").unwrap_or(own),
            None => LOCAL_PATH_HOME,
        };
        self.namespace_flag("namespace").unwrap_or(default)
    }

    /// The namespace of its lock.
    pub fn lock_namespace(&self) -> &str {
        let given = self.namespace_flag("leader-election-namespace");
        given.or(self.line.variable("POD_NAMESPACE")).unwrap_or(&self.workload.account.namespace)
    }

    /// A namespace that is filled in at run time is taken to be the pod's own.
    fn namespace_flag(&self, flag: &str) -> Option<&str> {
        let value = self.line.value(flag).filter(|value| !value.is_empty())?;
        Some(if self.line.is_settled(value) { value } else { &self.workload.account.namespace })
    }
}

impl fmt::Display for Instance<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.program {
            Program::Provisioner => f.write_str(self.container.image_name())?,
            Program::Attacher => SidecarKind::Attacher.fmt(f)?,
            program => program.fmt(f)?,
        }
        self.version.map_or(Ok(()), |version| write!(f, " {version}"))
    }
}
