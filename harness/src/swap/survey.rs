//! Finds the containers to replace, the socket that each serves, and the name that it goes by.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Container, PodSpec};
use pvcheck_diagnosis::programs::CommandLine;
use pvcheck_diagnosis::programs::layout::{
    Driver, Location, Place, PodLayout, Sidecar, SidecarKind, lasting_containers, locate,
};
use pvcheck_model::error::{Error, Result};
use pvcheck_model::input::suggest;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::Object;
use pvcheck_model::variant::SwapDriver;
use serde_json::json;

use crate::sidecars::linux_pod;

/// A container that serves the CSI socket.
#[derive(Debug)]
pub struct Server {
    /// The index of its workload among the objects.
    pub workload: usize,
    pub container: String,
    pub driver: String,
    pub socket: Location,
}

/// A sidecar, and the driver that it is meant to call.
#[derive(Debug)]
pub struct Caller {
    pub driver: String,
    pub kind: SidecarKind,
    pub command_line: CommandLine,
}

#[derive(Debug, Default)]
pub struct Survey {
    pub servers: Vec<Server>,
    pub callers: Vec<Caller>,
    /// The vendor's other containers, by workload and name.
    pub idle: Vec<(usize, String)>,
}

struct Workload<'a> {
    index: usize,
    object: &'a Object,
    layout: PodLayout<'a>,
}

struct Chart<'a> {
    objects: &'a [Object],
    workloads: Vec<Workload<'a>>,
    settings: &'a SwapDriver,
}

impl Survey {
    pub fn of(objects: &[Object], settings: &SwapDriver) -> Result<Self> {
        let pods: Vec<(usize, PodSpec)> =
            objects.iter().enumerate().filter_map(|(at, it)| Some((at, linux_pod(it)?))).collect();
        let workloads = pods.iter().map(|(index, pod)| Workload {
            index: *index,
            object: &objects[*index],
            layout: PodLayout::of(pod),
        });
        let chart = Chart { objects, workloads: workloads.collect(), settings };
        chart.check()?;
        let mut survey = Self::default();
        for workload in &chart.workloads {
            if let Some(driver) = chart.driver_in(workload)? {
                survey.servers.push(chart.server(workload, &driver)?);
            }
        }
        for workload in chart.workloads.iter().filter(|it| it.callers().next().is_some()) {
            let driver = survey.called_by(workload)?.driver.clone();
            survey.callers.extend(workload.callers().map(|sidecar| Caller {
                driver: driver.clone(),
                kind: sidecar.kind,
                command_line: sidecar.command_line.clone(),
            }));
        }
        survey.idle = chart.idle(&survey.servers);
        Ok(survey)
    }

    fn called_by(&self, workload: &Workload) -> Result<&Server> {
        let called = workload.layout.called_socket();
        let is_shared = matches!(called, Some(Place::Node(_)));
        let beside = self.servers.iter().find(|it| it.workload == workload.index);
        let elsewhere =
            self.servers.iter().find(|it| is_shared && Some(&it.socket.place) == called);
        beside.or(elsewhere).ok_or_else(|| {
            let socket = called.map_or("the socket".to_owned(), ToString::to_string);
            workload.unclear(&format!("which container serves {socket} to"), "containers")
        })
    }
}

impl<'a> Workload<'a> {
    fn callers(&self) -> impl Iterator<Item = &Sidecar<'a>> {
        self.layout.sidecars.iter().filter(|it| it.kind != SidecarKind::SnapshotController)
    }

    fn others(&self) -> impl Iterator<Item = &'a Container> {
        lasting_containers(self.layout.pod).filter(|it| SidecarKind::of(it).is_none())
    }

    fn unclear(&self, what: &str, key: &str) -> Error {
        Error::Usage(format!(
            "{}: --swap-driver cannot tell {what} {}; set `swapDriver.{key}` in a variant file",
            self.object.source,
            self.object.reference()
        ))
    }
}

impl<'a> Chart<'a> {
    fn check(&self) -> Result<()> {
        let runs = |kind| self.workloads.iter().any(|it| it.layout.sidecar(kind).is_some());
        let refuse = |cause: &str| Err(Error::Usage(format!("--swap-driver: {cause}")));
        if !runs(SidecarKind::Provisioner) {
            return refuse(
                "the variant has no csi-provisioner. Its volumes come from the vendor's own code, \
                 or from sidecars that this code starts, so no other driver can take its place. \
                 Run it with its backend, or with --rbac-only",
            );
        }
        let containers = || self.workloads.iter().flat_map(|it| it.layout.pod.all_containers());
        let reaches_registry =
            |it: &Workload| json!(it.layout.pod).to_string().contains("plugins_registry");
        if !runs(SidecarKind::Registrar) && self.workloads.iter().any(reaches_registry) {
            return refuse(
                "the variant has no node-driver-registrar, and seems to register with the kubelet \
                 from its own code, which the swap would remove",
            );
        }
        let mut given = self.settings.containers.iter().chain(&self.settings.idle);
        match given.find(|name| containers().all(|it| it.name != **name)) {
            Some(name) => {
                let hint = suggest(name, BTreeSet::from_iter(containers().map(|it| &*it.name)));
                Err(Error::Usage(format!("swapDriver: no container is named `{name}`{hint}")))
            }
            None => Ok(()),
        }
    }

    /// The sockets on the node that sidecars call from pods which hold no driver.
    fn shared_sockets(&self) -> impl Iterator<Item = &Place> {
        let apart = self.workloads.iter().filter(|it| it.layout.drivers.is_empty());
        let places = apart.filter_map(|it| it.layout.called_socket());
        places.filter(|place| matches!(place, Place::Node(_)))
    }

    fn driver_in(&self, workload: &Workload<'a>) -> Result<Option<Driver<'a>>> {
        let all = || workload.others().map(|it| workload.layout.as_driver(it));
        let mut found: Vec<_> =
            all().filter(|it| self.settings.containers.contains(&it.container.name)).collect();
        if found.is_empty() && workload.callers().next().is_some() {
            found.clone_from(&workload.layout.drivers);
        } else if found.is_empty() {
            let is_called = |it: &Location| self.shared_sockets().any(|place| *place == it.place);
            found.extend(all().filter(|it| it.socket.as_ref().is_some_and(is_called)));
        }
        found.retain(|it| !self.settings.idle.contains(&it.container.name));
        if found.len() > 1 {
            let names = Vec::from_iter(found.iter().map(|it| &*it.container.name)).join(" and ");
            return Err(
                workload.unclear(&format!("which of {names} is the driver in"), "containers")
            );
        }
        Ok(found.pop())
    }

    fn server(&self, workload: &Workload<'a>, driver: &Driver<'a>) -> Result<Server> {
        let name = &driver.container.name;
        let unclear =
            |what: &str, key| workload.unclear(&format!("{what} container {name} of"), key);
        Ok(Server {
            workload: workload.index,
            container: name.clone(),
            driver: (self.name(workload, driver))
                .ok_or_else(|| unclear("the name of the driver in", "name"))?,
            socket: (self.socket(workload, driver))
                .ok_or_else(|| unclear("the path of the socket in", "socket"))?,
        })
    }

    /// A socket that the driver is told is kept even where no sidecar calls it, since that is a
    /// fault to show. One that is built into the driver is taken to be right.
    fn socket(&self, workload: &Workload<'a>, driver: &Driver<'a>) -> Option<Location> {
        let (layout, container) = (&workload.layout, driver.container);
        let built_in = || {
            let mut called = layout.called_socket().into_iter().chain(self.shared_sockets());
            let (path, _) = called.find_map(|place| layout.view(container, place))?;
            Some(path).filter(|path| !names_only_other_sockets(container, path))
        };
        let path = || self.settings.socket.clone().or_else(built_in);
        driver.socket.clone().or_else(|| Some(locate(layout.pod, container, path()?)))
    }

    fn name(&self, workload: &Workload, driver: &Driver) -> Option<String> {
        let of_kind = |kind| self.objects.iter().filter(move |it| it.kind() == kind);
        let mut names: BTreeSet<_> = of_kind("CSIDriver").map(Object::name).collect();
        if names.is_empty() {
            names.extend(of_kind("StorageClass").filter_map(|it| it.text("/provisioner")));
            names.retain(|name| !name.contains('/'));
        }
        if names.len() > 1 {
            let pod = json!(workload.layout.pod).to_string();
            let is_in_name = |c: char| c.is_alphanumeric() || ".-".contains(c);
            names.retain(|name| pod.split(|c| !is_in_name(c)).any(|word| word == *name));
        }
        let only = names.first().filter(|_| names.len() == 1).map(ToString::to_string);
        self.settings.name.clone().or_else(|| driver.name.clone()).or(only)
    }

    /// The vendor's other programs would look for the backend too. The health monitor exits beside
    /// a driver that cannot report a volume's condition.
    fn idle(&self, servers: &[Server]) -> Vec<(usize, String)> {
        let all = || {
            let of = |it: &Workload<'a>| {
                let (index, pod) = (it.index, it.layout.pod);
                pod.all_containers().map(move |container| (index, container))
            };
            self.workloads.iter().flat_map(of)
        };
        let serves = |(index, container): &(usize, &Container)| {
            servers.iter().any(|it| it.workload == *index && it.container == container.name)
        };
        let vendors: Vec<_> = all().filter(serves).map(|(_, it)| it.image_name()).collect();
        let is_idle = |container: &Container| match SidecarKind::of(container) {
            _ if self.settings.idle.contains(&container.name) => true,
            Some(kind) => kind == SidecarKind::HealthMonitor,
            None => vendors.contains(&container.image_name()),
        };
        let idle = all().filter(|it| !serves(it) && is_idle(it.1));
        idle.map(|(index, container)| (index, container.name.clone())).collect()
    }
}

/// Whether the container is given sockets beside `socket`, by flags that are not known, and never
/// that one.
fn names_only_other_sockets(container: &Container, socket: &Path) -> bool {
    let line = CommandLine::of(container);
    let texts = line.words().iter().map(String::as_str).chain(line.variables().map(|it| it.1));
    let paths = texts.filter(|text| text.ends_with(".sock")).filter_map(|text| {
        Some(PathBuf::from("/").join(text.rsplit(['=', ':']).next()?.trim_start_matches('/')))
    });
    let beside: Vec<_> = paths.filter(|path| path.parent() == socket.parent()).collect();
    !beside.is_empty() && !beside.iter().any(|path| path == socket)
}
