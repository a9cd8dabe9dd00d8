//! Which classes work at all, so that one broken class does not fail every scenario.

use std::collections::BTreeMap;

use k8s_openapi::api::storage::v1::StorageClass;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::record::Status;

/// How `claim-lifecycle` has ended on each class, by provisioner and name, once it has.
#[derive(Default)]
pub struct ClassHealth(BTreeMap<(String, String), Option<Status>>);

impl ClassHealth {
    pub fn set(&mut self, class: &StorageClass, status: Option<Status>) {
        self.0.insert((class.provisioner.clone(), class.name().to_owned()), status);
    }

    /// Whether `class` has failed and another of its provisioner has passed, once that is known.
    pub fn is_outdone(&self, class: &StorageClass) -> Option<bool> {
        let family =
            self.0.iter().filter(|((provisioner, _), _)| *provisioner == class.provisioner);
        let (own, others): (Vec<_>, Vec<_>) =
            family.partition(|((_, name), _)| name == class.name());
        let any =
            |classes: &[(_, &Option<Status>)], status| classes.iter().any(|it| *it.1 == status);
        match () {
            _ if others.is_empty() => Some(false),
            _ if any(&own, None) => None,
            _ if !any(&own, Some(Status::Failed)) => Some(false),
            _ if any(&others, Some(Status::Passed)) => Some(true),
            _ => (!any(&others, None)).then_some(false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_is_outdone_only_by_failing_beside_one_that_passes() {
        use Status::{Failed, Passed};
        let class = |name: &str| {
            let mut class = StorageClass::default();
            class.metadata.name = Some(name.into());
            class
        };
        for (own, others, outdone) in [
            (None, &[][..], Some(false)),
            (None, &[Some(Passed)], None),
            (Some(Passed), &[None], Some(false)),
            (Some(Failed), &[None], None),
            (Some(Failed), &[None, Some(Passed)], Some(true)),
            (Some(Failed), &[Some(Failed)], Some(false)),
        ] {
            let mut health = ClassHealth::default();
            health.set(&class("own"), own);
            others.iter().zip(["a", "b"]).for_each(|(it, name)| health.set(&class(name), *it));
            assert_eq!(health.is_outdone(&class("own")), outdone, "{own:?} {others:?}");
        }
    }
}
