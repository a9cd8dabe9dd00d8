//! The upstream programs that pvcheck knows, and how each is recognised.

mod catalogue;
mod command_line;
pub mod layout;
pub mod requests;
mod serving;
pub mod settings;
mod version;

use std::fmt;

pub use catalogue::{CATALOGUE, PROVISIONING};
pub use command_line::CommandLine;
use k8s_openapi::api::core::v1::Container;
use pvcheck_model::evidence::Permission;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::wait::Stage;
pub use serving::{is_lock_of, mentions, uses_socket_of};
pub use version::{Version, Versions};

/// The name that local-path-provisioner serves unless it is given another.
pub const LOCAL_PATH_NAME: &str = "rancher.io/local-path";

/// A program that has an entry in the [`CATALOGUE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// Any program that is built on sig-storage-lib.
    Provisioner,
    /// A provisioner that also runs helper pods.
    LocalPath,
    /// The sidecar that provisions for a CSI driver.
    CsiProvisioner,
    /// The sidecar that takes a CSI driver's snapshots.
    Snapshotter,
    /// The one controller of a cluster that binds snapshots to their contents.
    SnapshotController,
    /// The sidecar that grows a CSI driver's volumes.
    Resizer,
    /// The sidecar that attaches a CSI driver's volumes.
    Attacher,
}

/// What is known of one program.
pub struct KnownProgram {
    /// The program.
    pub program: Program,
    /// Its name in messages.
    title: &'static str,
    /// The word in the name of a binary, an image or a container that gives it away. The longest
    /// wins.
    word: &'static str,
    /// The more general program whose job and needs it has too.
    refines: Option<Program>,
    /// The name of its leader lock, in which `{driver}` stands for the name that it serves.
    lock: &'static str,
    /// The steps that cannot finish while it does no work.
    stages: &'static [Stage],
    /// What it cannot do without.
    pub needs: &'static [Need],
}

/// Permissions without which a program cannot finish some steps.
pub struct Need {
    /// The permissions, as a refusal displays them.
    pub permissions: &'static [&'static str],
    /// The steps.
    pub stages: &'static [Stage],
}

impl Program {
    /// The program with this name, which is that of a binary, an image or a container.
    pub fn named(name: &str) -> Option<Self> {
        let matching = CATALOGUE.iter().filter(|known| name.contains(known.word));
        matching.max_by_key(|known| known.word.len()).map(|known| known.program)
    }

    /// The program that a container runs. Some charts run every sidecar from one image of their
    /// own.
    pub fn of(container: &Container) -> Option<Self> {
        let binary = container.command.items().first().and_then(|path| path.rsplit('/').next());
        let names = [binary.unwrap_or_default(), container.image_name(), &container.name];
        names.into_iter().find_map(Self::named)
    }

    /// Whether one of `containers` does this program's job.
    pub fn runs_in<'a>(self, containers: impl IntoIterator<Item = &'a Container>) -> bool {
        containers.into_iter().filter_map(Self::of).any(|own| own.is(self))
    }

    /// The most general program that does its job.
    pub fn general(self) -> Self {
        self.entries().next().and_then(|known| known.refines).unwrap_or(self)
    }

    /// Whether it does the other's job.
    pub fn is(self, other: Self) -> bool {
        self == other || self.general() == other
    }

    /// Whether `stage` cannot finish while it does no work.
    pub fn works_in(self, stage: Stage) -> bool {
        self.entries().any(|known| known.stages.contains(&stage))
    }

    /// Whether it cannot finish `stage` without `permission`.
    pub fn needs(self, permission: &Permission, stage: Stage) -> bool {
        let spelled = permission.to_string();
        let mut needs =
            CATALOGUE.iter().filter(|known| self.is(known.program)).flat_map(|known| known.needs);
        needs.any(|need| need.stages.contains(&stage) && need.permissions.contains(&&*spelled))
    }

    /// Whether `lock` is the name of the lock that it takes when it serves `driver`.
    pub fn takes(self, lock: &str, driver: &str) -> bool {
        // The libraries differ in which characters they turn into dashes.
        let plain = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "-");
        self.entries().any(|known| plain(lock) == plain(&known.lock.replace("{driver}", driver)))
    }

    /// The name of the lock that it takes when it serves `driver`.
    pub fn lock_name(self, driver: &str) -> String {
        let name: String = self.entries().map(|it| it.lock.replace("{driver}", driver)).collect();
        match self {
            Self::Provisioner | Self::LocalPath => name.replace('/', "-"),
            _ => name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"),
        }
    }

    fn entries(self) -> impl Iterator<Item = &'static KnownProgram> {
        CATALOGUE.iter().filter(move |known| known.program == self)
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries().try_for_each(|known| f.write_str(known.title))
    }
}
