//! How a pod of a CSI driver is laid out: its sidecars, its driver, and the sockets between them.
//!
//! This only reads. Whether the parts agree is for the caller to judge.

use std::cmp::Reverse;
use std::fmt;
use std::path::{Component, Path, PathBuf};

use k8s_openapi::api::core::v1::{Container, PodSpec, VolumeMount};
use pvcheck_model::k8s::prelude::*;

use super::{CommandLine, Program};

/// Where a sidecar looks for the driver unless `--csi-address` says otherwise.
const DEFAULT_ADDRESS: &str = "/run/csi/socket";
/// The flags by which drivers are told their socket. They share no standard.
const ENDPOINT_FLAGS: [&str; 5] =
    ["endpoint", "csi-endpoint", "csi-address", "csi-socket", "csi_endpoint"];
const NAME_FLAGS: [&str; 4] = ["drivername", "driver-name", "driver_name", "csi-driver-name"];

/// A program of the Kubernetes CSI project that charts run beside their driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each variant is named after its program")]
pub enum SidecarKind {
    Provisioner,
    Attacher,
    Resizer,
    Snapshotter,
    SnapshotController,
    HealthMonitor,
    Registrar,
    LivenessProbe,
}

impl SidecarKind {
    /// Every kind.
    pub const ALL: [Self; 8] = [
        Self::Provisioner,
        Self::Attacher,
        Self::Resizer,
        Self::Snapshotter,
        Self::SnapshotController,
        Self::HealthMonitor,
        Self::Registrar,
        Self::LivenessProbe,
    ];

    /// The name of its published image and binary, and then the names that redistributors use.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Provisioner => &["csi-provisioner", "external-provisioner"],
            Self::Attacher => &["csi-attacher", "external-attacher"],
            Self::Resizer => &["csi-resizer", "external-resizer"],
            Self::Snapshotter => &["csi-snapshotter", "external-snapshotter"],
            Self::SnapshotController => &["snapshot-controller"],
            Self::HealthMonitor => &["csi-external-health-monitor-controller"],
            Self::Registrar => &["csi-node-driver-registrar", "node-driver-registrar"],
            Self::LivenessProbe => &["livenessprobe", "liveness-probe"],
        }
    }

    /// The name of its published image, which is also that of its binary.
    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    /// Its entry in the catalogue, if it calls the Kubernetes API for a scenario.
    pub fn program(self) -> Option<Program> {
        match self {
            Self::Provisioner => Some(Program::CsiProvisioner),
            Self::Attacher => Some(Program::Attacher),
            Self::Resizer => Some(Program::Resizer),
            Self::Snapshotter => Some(Program::Snapshotter),
            Self::SnapshotController => Some(Program::SnapshotController),
            Self::HealthMonitor | Self::Registrar | Self::LivenessProbe => None,
        }
    }

    /// The sidecar that a container runs, by its command, or else by its image.
    pub fn of(container: &Container) -> Option<Self> {
        let binary = container.command.items().first().and_then(|path| path.rsplit('/').next());
        let has_address = CommandLine::of(container).value("csi-address").is_some();
        // Drivers' containers are named freely, so a container's name alone proves nothing.
        let names = [binary, Some(container.image_name()), has_address.then_some(&container.name)];
        names.into_iter().flatten().find_map(|name| {
            Self::ALL.into_iter().find(|kind| {
                // Provisioners that predate CSI have names like `nfs-external-provisioner`.
                let is_csi = has_address || name.contains("csi");
                name.contains(kind.name())
                    || kind.names().iter().any(|own| name == *own || is_csi && name.contains(own))
            })
        })
    }
}

impl fmt::Display for SidecarKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Where a container's path really is. Two containers see one file if its places are equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// On the node, through a `hostPath` volume.
    Node(PathBuf),
    /// In another kind of volume, which only this pod sees.
    Volume {
        /// The volume's name.
        name: String,
        /// The path within the volume.
        path: PathBuf,
    },
    /// In one container's own file system, which no other sees.
    Private {
        /// The container's name.
        container: String,
    },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(path) => write!(f, "{} on the node", path.display()),
            Self::Volume { name, path } => write!(f, "{} in the volume {name}", path.display()),
            Self::Private { container } => write!(f, "a file that only {container} sees"),
        }
    }
}

/// A socket or a folder, as one container sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// Its path in the container.
    pub path: PathBuf,
    /// Where that path leads.
    pub place: Place,
}

/// A container that runs a known sidecar.
#[derive(Clone, Debug)]
pub struct Sidecar<'a> {
    /// The program.
    pub kind: SidecarKind,
    /// The container.
    pub container: &'a Container,
    /// Its flags and variables.
    pub command_line: CommandLine,
    /// The socket at which it calls the driver. It is absent for the snapshot controller, and
    /// where the address is not a path or is known only at run time.
    pub socket: Option<Location>,
}

impl Sidecar<'_> {
    /// Whether a shell or another program starts it, so that its flags cannot be read.
    pub fn is_wrapped(&self) -> bool {
        let binary = self.container.command.items().first();
        binary.is_some_and(|path| !self.kind.names().iter().any(|name| path.contains(name)))
    }

    /// The image's tag, where the image is this sidecar's own and not a bundle of several.
    pub fn tag(&self) -> Option<&str> {
        let image = self.container.image.text().split('@').next()?;
        let (name, tag) = image.rsplit('/').next()?.split_once(':')?;
        self.kind.names().iter().any(|own| name.contains(own)).then_some(tag)
    }
}

/// The container that serves the CSI socket.
#[derive(Clone, Debug)]
pub struct Driver<'a> {
    /// The container.
    pub container: &'a Container,
    /// The socket that it is told to serve. It is absent where the driver has a default of its own.
    pub socket: Option<Location>,
    /// The driver name that it is told to use. Most drivers have theirs built in.
    pub name: Option<String>,
}

/// What a registrar tells the kubelet, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    /// `--kubelet-registration-path`: the path on the node at which the kubelet calls the driver.
    /// It is absent where it is not given, or is known only at run time.
    pub driver_socket: Option<PathBuf>,
    /// The folder in which the registrar puts its own socket, and which the kubelet must watch.
    pub folder: Option<Location>,
}

/// The parts of one pod.
#[derive(Clone, Debug)]
pub struct PodLayout<'a> {
    /// The pod.
    pub pod: &'a PodSpec,
    /// The known sidecars.
    pub sidecars: Vec<Sidecar<'a>>,
    /// The containers that are most likely to serve the sidecars. Several mean that the layout is
    /// not understood, and none that the driver runs elsewhere or that no sidecar calls one.
    pub drivers: Vec<Driver<'a>>,
}

impl<'a> PodLayout<'a> {
    /// Reads a pod's layout.
    pub fn of(pod: &'a PodSpec) -> Self {
        let sidecars = lasting_containers(pod).filter_map(|it| sidecar(pod, it)).collect();
        let mut layout = Self { pod, sidecars, drivers: Vec::new() };
        layout.drivers = layout.likeliest_drivers();
        layout
    }

    /// The driver, where exactly one container can be it.
    pub fn driver(&self) -> Option<&Driver<'a>> {
        self.drivers.first().filter(|_| self.drivers.len() == 1)
    }

    /// The first sidecar of a kind.
    pub fn sidecar(&self, kind: SidecarKind) -> Option<&Sidecar<'a>> {
        self.sidecars.iter().find(|sidecar| sidecar.kind == kind)
    }

    /// The place at which most of the sidecars call the driver.
    pub fn called_socket(&self) -> Option<&Place> {
        let places = || self.sidecars.iter().filter_map(|it| Some(&it.socket.as_ref()?.place));
        places().min_by_key(|place| Reverse(places().filter(|other| other == place).count()))
    }

    /// What the pod's registrar does, if it has one.
    pub fn registration(&self) -> Option<Registration> {
        let Sidecar { container, command_line, .. } = self.sidecar(SidecarKind::Registrar)?;
        let path = |text| settled_path(command_line, text);
        let folder = command_line.value("plugin-registration-path").unwrap_or("/registration");
        Some(Registration {
            driver_socket: command_line.value("kubelet-registration-path").and_then(path),
            folder: path(folder).map(|folder| locate(self.pod, container, folder)),
        })
    }

    /// The path at which `container` sees `place`, and the mount through which it does.
    pub fn view(
        &self,
        container: &'a Container,
        place: &Place,
    ) -> Option<(PathBuf, &'a VolumeMount)> {
        let through = |mount: &'a VolumeMount| {
            let below = match (place, mounted(self.pod, mount)) {
                (Place::Node(path), Place::Node(root)) => path.strip_prefix(root).ok()?,
                (Place::Volume { name, path }, Place::Volume { name: own, path: root }) => {
                    path.strip_prefix(root).ok().filter(|_| *name == own)?
                }
                _ => return None,
            };
            let path = cleaned(&Path::new(&mount.mount_path).join(below));
            // A deeper mount may hide it.
            (locate(self.pod, container, path.clone()).place == *place).then_some((path, mount))
        };
        let views = container.volume_mounts.items().iter().filter_map(through);
        views.max_by_key(|(_, mount)| mount.mount_path.len())
    }

    /// Whether it runs on Windows nodes only. Its paths are then not read correctly.
    pub fn is_for_windows(&self) -> bool {
        let selected = self.pod.node_selector.iter().flatten();
        let mut systems = selected.filter(|(key, _)| key.ends_with("kubernetes.io/os"));
        systems.any(|(_, os)| os == "windows")
            || self.pod.os.as_ref().is_some_and(|os| os.name == "windows")
    }

    /// Reads `container` as the driver, whatever the other containers look like.
    pub fn as_driver(&self, container: &'a Container) -> Driver<'a> {
        let line = CommandLine::of(container);
        let given = |flags: &[&str], suffix: &str| -> Vec<String> {
            let variables = line.variables().filter(|(name, _)| name.ends_with(suffix));
            let values = flags.iter().filter_map(|flag| line.value(flag));
            values.chain(variables.map(|(_, value)| value)).map(str::to_owned).collect()
        };
        let endpoints = given(&ENDPOINT_FLAGS, "CSI_ENDPOINT");
        // `--endpoint` may also name the backend's host.
        let mut sockets =
            endpoints.iter().filter(|it| it.starts_with('/') || it.starts_with("unix:"));
        let path = sockets.find_map(|address| settled_path(&line, address));
        // Other variables that end in `DRIVER_NAME` often name a mode, or another driver.
        let name = (NAME_FLAGS.iter().find_map(|flag| line.value(flag)))
            .or_else(|| line.variable("CSI_DRIVER_NAME"))
            .filter(|name| !name.is_empty() && line.is_settled(name));
        Driver {
            container,
            socket: path.map(|path| locate(self.pod, container, path)),
            name: name.map(str::to_owned),
        }
    }

    /// A driver's helpers may be told of its socket too. The driver is the one that mounts volumes
    /// for pods, or else the one that is given the most to work with.
    fn likeliest_drivers(&self) -> Vec<Driver<'a>> {
        if self.sidecars.iter().all(|sidecar| sidecar.kind == SidecarKind::SnapshotController) {
            return Vec::new();
        }
        let others = lasting_containers(self.pod).filter(|it| SidecarKind::of(it).is_none());
        let mut drivers: Vec<_> = others.map(|container| self.as_driver(container)).collect();
        let rank = |driver: &Driver<'a>| {
            let mounts = driver.container.volume_mounts.items();
            let sees = |place| self.view(driver.container, place).is_some();
            let is_near = driver.socket.is_some() || self.called_socket().is_some_and(sees);
            let propagates = mounts.iter().any(|it| it.mount_propagation.text() == "Bidirectional");
            is_near.then_some((propagates, driver.socket.is_some(), mounts.len()))
        };
        let best = drivers.iter().map(rank).max().flatten();
        // A socket on the node may be served by another pod, and the neighbour be a mere helper.
        if best.is_none() && matches!(self.called_socket(), Some(Place::Node(_))) {
            drivers.retain(|it| {
                it.container.security_context.iter().any(|it| it.privileged == Some(true))
            });
        }
        drivers.retain(|driver| rank(driver) == best);
        drivers
    }
}

/// The containers that run as long as their pod does.
pub fn lasting_containers(pod: &PodSpec) -> impl Iterator<Item = &Container> {
    let native_sidecars =
        pod.init_containers.items().iter().filter(|it| it.restart_policy.text() == "Always");
    native_sidecars.chain(&pod.containers)
}

fn sidecar<'a>(pod: &PodSpec, container: &'a Container) -> Option<Sidecar<'a>> {
    let (kind, command_line) = (SidecarKind::of(container)?, CommandLine::of(container));
    let mut sidecar = Sidecar { kind, container, command_line, socket: None };
    if kind != SidecarKind::SnapshotController && !sidecar.is_wrapped() {
        let address = sidecar.command_line.value("csi-address").unwrap_or(DEFAULT_ADDRESS);
        let path = settled_path(&sidecar.command_line, address);
        sidecar.socket = path.map(|path| locate(pod, container, path));
    }
    Some(sidecar)
}

/// The path in an address such as `unix:///csi/csi.sock`. Programs start in `/`.
fn settled_path(line: &CommandLine, address: &str) -> Option<PathBuf> {
    let path = address.strip_prefix("unix:").unwrap_or(address);
    let is_path = !path.is_empty() && !path.contains(':') && line.is_settled(path);
    is_path.then(|| cleaned(&Path::new("/").join(path)))
}

fn cleaned(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(clean.pop()),
            Component::CurDir => {}
            part => clean.push(part),
        }
    }
    clean
}

/// The place that a mount shows at its root.
fn mounted(pod: &PodSpec, mount: &VolumeMount) -> Place {
    let below = Path::new(mount.sub_path.as_deref().unwrap_or(mount.sub_path_expr.text()));
    let volume = pod.volumes.items().iter().find(|volume| volume.name == mount.name);
    match volume.and_then(|volume| volume.host_path.as_ref()) {
        Some(host) => Place::Node(cleaned(&Path::new(&host.path).join(below))),
        None => Place::Volume { name: mount.name.clone(), path: cleaned(below) },
    }
}

/// Follows a container's `path` through the deepest mount that holds it.
pub fn locate(pod: &PodSpec, container: &Container, path: PathBuf) -> Location {
    let holding = container.volume_mounts.items().iter().filter_map(|mount| {
        Some((mount, path.strip_prefix(Path::new("/").join(&mount.mount_path)).ok()?))
    });
    let place = match holding.min_by_key(|(_, below)| below.components().count()) {
        None => Place::Private { container: container.name.clone() },
        Some((mount, below)) => match mounted(pod, mount) {
            Place::Node(root) => Place::Node(cleaned(&root.join(below))),
            Place::Volume { name, path } => {
                Place::Volume { name, path: cleaned(&path.join(below)) }
            }
            private @ Place::Private { .. } => private,
        },
    };
    Location { path, place }
}

#[cfg(test)]
mod tests {
    use pvcheck_model::yaml::parse;

    use super::*;

    const NODE_POD: &str = "
volumes:
  - {name: plugin, hostPath: {path: /var/lib/kubelet/plugins/shelf/}}
  - {name: kubelet, hostPath: {path: /var/lib/kubelet}}
  - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}
containers:
  - name: metrics
    image: example.com/shelf
    args: [--endpoint=unix:///csi/csi.sock]
    volumeMounts: [{name: plugin, mountPath: /csi}]
  - name: registrar
    image: example.com/mirrored-csi-node-driver-registrar:v2.9.0@sha256:0f
    args: [--csi-address=$(ADDRESS), --kubelet-registration-path, /var/lib/kubelet/plugins/x.sock]
    env: [{name: ADDRESS, value: /sockets/csi.sock}]
    volumeMounts: [{name: plugin, mountPath: /sockets/}, {name: registry, mountPath: /registration}]
  - name: shelf
    image: example.com/shelf
    args: [--endpoint=unix://kubelet/plugins/shelf/csi.sock, --drivername=shelf.example.com]
    volumeMounts: [{name: kubelet, mountPath: /kubelet, mountPropagation: Bidirectional}]
";

    #[test]
    fn one_socket_is_recognised_through_different_mounts() {
        let pod = parse(NODE_POD, "f").unwrap();
        let layout = PodLayout::of(&pod);
        let place = Place::Node("/var/lib/kubelet/plugins/shelf/csi.sock".into());
        let driver = layout.driver().unwrap();
        assert_eq!(driver.container.name, "shelf");
        assert_eq!(driver.name.as_deref(), Some("shelf.example.com"));
        assert_eq!(driver.socket.as_ref().unwrap().place, place);
        assert_eq!(layout.called_socket(), Some(&place));
        let (path, _) = layout.view(driver.container, &place).unwrap();
        assert_eq!(path, Path::new("/kubelet/plugins/shelf/csi.sock"));
        assert_eq!(layout.sidecars[0].tag(), Some("v2.9.0"));

        let Registration { driver_socket, folder } = layout.registration().unwrap();
        assert_eq!(driver_socket, Some("/var/lib/kubelet/plugins/x.sock".into()));
        assert_eq!(folder.unwrap().place, Place::Node("/var/lib/kubelet/plugins_registry".into()));
    }

    #[test]
    fn two_equal_candidates_are_no_driver() {
        let text = "
containers:
  - {name: p, image: csi-provisioner, volumeMounts: [{name: s, mountPath: /run/csi}]}
  - {name: a, image: a, volumeMounts: [{name: s, mountPath: /a}]}
  - {name: b, image: b, volumeMounts: [{name: s, mountPath: /b}]}
  - {name: c, image: c}
";
        let pod = parse(text, "f").unwrap();
        let layout = PodLayout::of(&pod);
        assert_eq!((layout.drivers.len(), layout.driver().is_some()), (2, false));
        let place = Place::Volume { name: "s".into(), path: "socket".into() };
        assert_eq!(layout.called_socket(), Some(&place));
    }

    #[test]
    fn a_sidecar_is_told_by_its_command_or_its_image() {
        for (container, kind) in [
            ("image: all-in-one, command: [/csi-resizer]", Some(SidecarKind::Resizer)),
            ("image: x/ose-csi-external-provisioner:v4", Some(SidecarKind::Provisioner)),
            ("image: x/external-attacher", Some(SidecarKind::Attacher)),
            ("image: x/nfs-subdir-external-provisioner", None),
            ("image: x/driver", None),
            ("image: x/driver, args: [--csi-address=/s]", Some(SidecarKind::Snapshotter)),
        ] {
            let container = parse(&format!("{{name: csi-snapshotter, {container}}}"), "f").unwrap();
            assert_eq!(SidecarKind::of(&container), kind, "{container:?}");
        }
    }
}
