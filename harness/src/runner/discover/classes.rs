//! Picks the storage and snapshot classes to test, and makes one where the variant ships none.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};
use pvcheck_kube::{Diagnoser, Resource};
use pvcheck_model::ensure;
use pvcheck_model::error::Error;
use pvcheck_model::evidence::{Permission, Request};
use pvcheck_model::input::{Source, closest};
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::k8s::{AnyObject, VolumeSnapshot, VolumeSnapshotClass, VolumeSnapshotContent};
use pvcheck_model::object::{Account, Object};
use pvcheck_model::record::INSTALL;
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::sync::lock;
use pvcheck_model::variant::ClassChoice;
use pvcheck_model::wait::{Stage, Wait};
use pvcheck_observe::State;
use serde_json::{Value, json};

use super::Discovery;

/// How long after its driver an operator may make its class, before pvcheck makes one up.
const LATE_CLASS_DEADLINE: Duration = Duration::from_secs(15);

/// The classes to test, and whether pvcheck made them up.
type Classes<K> = (Vec<Arc<K>>, bool);

impl Discovery<'_> {
    pub(super) async fn storage_classes(
        &self,
        installed: &[Object],
    ) -> Result<Classes<StorageClass>> {
        let (cell, observer) = (self.context.cell, self.observer());
        let choice = &cell.variant.storage_class;
        if let Some(class) = self.chosen(choice, "--storage-class").await? {
            return Ok((vec![class], false));
        }
        if cell.tests_bundled() {
            self.adopt_bundled_class().await?;
        }
        self.await_class_or_driver(installed).await?;
        let classes =
            |state: &mut State| Some(state.owned::<StorageClass>()).filter(|it| !it.is_empty());
        if observer.ask(classes).await.is_none() && self.may_create::<StorageClass>().await {
            // That an account may make a class does not mean that it will.
            let _ = tokio::time::timeout(LATE_CLASS_DEADLINE, observer.until(classes)).await;
        }
        if let Some(classes) = observer.ask(classes).await {
            return Ok((classes, false));
        }
        let mut made = Vec::new();
        for driver in observer
            .ask(|state| state.owned::<CSIDriver>())
            .await
            .iter()
            .filter(|it| it.is_persistent())
        {
            let class = StorageClass {
                provisioner: driver.name().to_owned(),
                reclaim_policy: Some("Delete".into()),
                // Whether volumes can grow is then for the driver and its resizer to show.
                allow_volume_expansion: Some(true),
                volume_binding_mode: Some("WaitForFirstConsumer".into()),
                ..Default::default()
            };
            made.push(self.make(driver.name(), json!(class), choice).await?);
        }
        Ok((made, true))
    }

    pub(super) async fn snapshot_classes(
        &self,
        installed: &[Object],
        provisioners: &BTreeSet<String>,
        is_wanted: bool,
    ) -> Result<Classes<VolumeSnapshotClass>> {
        let (variant, waiter) = (&self.context.cell.variant, &self.installer.waiter);
        let is_served =
            !waiter.watches.client().discover(VolumeSnapshot::API_VERSION).await?.is_empty();
        if is_served {
            waiter.watches.store::<VolumeSnapshotClass>();
            waiter.watches.store::<VolumeSnapshot>();
            waiter.watches.store::<VolumeSnapshotContent>();
        }
        if let Some(class) = self.chosen(&variant.snapshot_class, "--snapshot-class").await? {
            return Ok((vec![class], false));
        } else if !is_served {
            return Ok((Vec::new(), false));
        }
        let mut classes = waiter.list::<VolumeSnapshotClass>().await?;
        classes.retain(|class| provisioners.contains(&class.driver));
        if classes.is_empty() && variant.storage_class.name.is_none() {
            refuse_stray_snapshot_class(installed, provisioners)?;
        }
        if !classes.is_empty() || !is_wanted {
            return Ok((classes, false));
        }
        // Only a CSI driver takes snapshots, and its name holds no slash.
        for driver in provisioners.iter().filter(|name| !name.contains('/')) {
            let class = VolumeSnapshotClass {
                driver: driver.clone(),
                deletion_policy: "Delete".into(),
                ..Default::default()
            };
            classes.push(self.make(driver, json!(class), &variant.snapshot_class).await?);
        }
        Ok((classes, true))
    }

    /// The class that the user named, or the one in the file that they gave for an existing
    /// cluster.
    async fn chosen<K: KnownKind>(
        &self,
        choice: &ClassChoice,
        flag: &str,
    ) -> Result<Option<Arc<K>>> {
        let (installs, kind) = (self.context.cell.installs(), K::KIND);
        if let Some(file) = choice.file.as_ref().filter(|_| !installs) {
            let objects = pvcheck_model::yaml::read_objects(file).map_err(Error::from)?;
            let class = objects.into_iter().find(|object| object.kind() == kind);
            let class = class.ok_or_else(|| {
                Stop::misconfigured(format!("{}: holds no {kind}", file.display()))
            })?;
            // Under a name of its own and never as the default, it cannot affect the cluster's
            // other claims.
            return self.make(class.name(), class.value.clone(), choice).await.map(Some);
        }
        let Some(name) = &choice.name else { return Ok(None) };
        if installs && self.may_create::<K>().await {
            let at = K::named(name);
            let appears = self.observer().until(move |state| state.objects.any(&at).map(drop));
            // If it does not appear, the message below says so.
            let _ = tokio::time::timeout(self.installer.waiter.timeout, appears).await;
        }
        let mut classes = match self.installer.waiter.watches.client().list::<K>(None).await {
            Err(error) if error.is(404) => Vec::new(),
            listed => listed?,
        };
        if let Some(found) = classes.iter().position(|class| class.name() == name) {
            return Ok(Some(Arc::new(classes.swap_remove(found))));
        }
        let names: Vec<_> = classes.iter().map(K::name).collect();
        let hint = match closest(name, names.iter().copied()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None if names.is_empty() => "it has none".to_owned(),
            None => format!("it has: {}", names.join(", ")),
        };
        Err(Stop::misconfigured(format!("{flag}: the cluster has no {kind} `{name}`; {hint}")))
    }

    /// k3s creates its class a moment after its API server answers.
    async fn adopt_bundled_class(&self) -> Result<()> {
        let classes = self.observer().until(|state| {
            Some(Vec::from_iter(state.objects.of_kind(StorageClass::KIND).cloned()))
                .filter(|it| !it.is_empty())
        });
        let classes = tokio::time::timeout(self.installer.waiter.timeout, classes).await;
        self.observer()
            .adopt(&classes.map_err(|_| Stop::failed("the cluster came with no storage class"))??);
        Ok(())
    }

    async fn await_class_or_driver(&self, installed: &[Object]) -> Result<()> {
        let observer = self.observer();
        let is_offered = |state: &mut State| {
            !state.owned::<StorageClass>().is_empty()
                || state.owned::<CSIDriver>().iter().any(|it| it.is_persistent())
        };
        let shipped = installed.iter().filter_map(Object::typed).filter(|object| {
            matches!(object, AnyObject::StorageClass(_))
                || object.downcast().is_some_and(CSIDriver::is_persistent)
        });
        let shipped: Vec<_> = shipped.map(|object| object.reference()).collect();
        let wait = Wait { stage: Stage::Install, objects: Vec::new(), since: Timestamp::now() };
        let mut findings = Vec::new();
        if !shipped.is_empty()
            || self.may_create::<StorageClass>().await
            || self.may_create::<CSIDriver>().await
        {
            self.context
                .recorder
                .step(Some(INSTALL), "looking for a storage class or a CSI driver");
            let all_seen = observer.until(move |state| {
                (is_offered(state) && shipped.iter().all(|it| state.objects.any(it).is_some()))
                    .then_some(())
            });
            findings = tokio::select! {
                seen = tokio::time::timeout(self.installer.waiter.timeout, all_seen) => match seen {
                    Ok(seen) => seen.map(|()| Vec::new())?,
                    Err(_) => observer.explain(&wait).await,
                },
                finding = observer.blocked(&wait) => vec![finding],
            };
        }
        if observer.ask(is_offered).await {
            return Ok(());
        }
        let absent = "the variant has no StorageClass and no CSIDriver; name a class with \
            --storage-class, or pass --rbac-only if it is not a provisioner";
        let message = findings.first().map_or(absent, |finding| &finding.message).to_owned();
        Err(Stop { details: absent.to_owned(), findings, ..Stop::failed(message) })
    }

    /// Whether one of the variant's accounts could still create an object of the kind `K`.
    pub(super) async fn may_create<K: KnownKind>(&self) -> bool {
        let permission = Permission {
            group: K::GROUP.into(),
            resource: K::URL_PATH_SEGMENT.into(),
            subresource: None,
            verb: "create".into(),
        };
        for user in self.observer().ask(|state| state.accounts().clone()).await {
            let home = Account::from_user(&user).map(|account| account.namespace);
            let namespace = home.filter(|_| Resource::of::<K>().namespaced);
            let request = Request { user, permission: permission.clone(), namespace, name: None };
            if self.installer.waiter.watches.client().allows(&request).await.unwrap_or(true) {
                return true;
            }
        }
        false
    }

    /// Creates a class from `fields`, with the user's parameters and a name that is made from
    /// `after`.
    async fn make<K: KnownKind>(
        &self,
        after: &str,
        mut fields: Value,
        choice: &ClassChoice,
    ) -> Result<Arc<K>> {
        // On a throwaway cluster the name is the same on every run, since cases are named after it.
        let prefix =
            if self.context.cell.installs() { "pvcheck" } else { &self.context.observed.prefix };
        fields["metadata"] =
            json!({"name": format!("{prefix}-{}", after.to_lowercase().replace('_', "-"))});
        fields["kind"] = json!(K::KIND);
        pvcheck_suites::mark(&mut fields, &self.context.observed.prefix);
        if !choice.parameters.is_empty() {
            let services = self.installer.services().await?;
            for (key, value) in &choice.parameters {
                fields["parameters"][key] = services.fill(value)?.into();
            }
        }
        let class = Object { value: fields, source: Source::default() };
        let made = (Resource::of::<K>(), class.reference());
        if !lock(&self.made).contains(&made) {
            self.installer.create_class(&made.0, &class).await?;
            lock(&self.made).push(made);
        }
        class
            .parse()
            .map(Arc::new)
            .ok_or_else(|| Stop::error(format!("cannot read {}", class.reference())))
    }
}

/// A class of pvcheck's own making would pass in place of a shipped one that cannot work.
fn refuse_stray_snapshot_class(
    installed: &[Object],
    provisioners: &BTreeSet<String>,
) -> Result<()> {
    let Some(class) = installed.iter().find(|it| it.kind() == VolumeSnapshotClass::KIND) else {
        return Ok(());
    };
    let driver = class.parse::<VolumeSnapshotClass>().unwrap_or_default().driver;
    let (source, name) = (&class.source, class.reference());
    ensure!(
        provisioners.contains(&driver),
        "{source}: {name} names the driver `{driver}`, but the storage classes name `{}`",
        Vec::from_iter(provisioners.iter().cloned()).join("`, `")
    );
    Ok(())
}
