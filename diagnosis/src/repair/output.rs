//! The changes as a manifest to apply, and as a diff to read.

use pvcheck_model::object::Object;
use pvcheck_model::yaml;
use similar::TextDiff;

use super::Repairs;
use crate::rbac::identity;

/// The difference between two texts, each given after its label.
pub fn unified_diff((old_label, old): (&str, &str), (new_label, new): (&str, &str)) -> String {
    TextDiff::from_lines(old, new).unified_diff().header(old_label, new_label).to_string()
}

impl Repairs {
    /// The text of `fix.yaml`: each changed or added object, whole, for `kubectl apply`.
    pub fn manifest(&self) -> Option<String> {
        self.manifest_of(self.changed().collect(), "")
    }

    /// The same, for a variant whose workloads were not installed as the user wrote them.
    pub fn manifest_without_workloads(&self) -> Option<String> {
        let note = if self.accounts.is_empty() {
            ""
        } else {
            "# Set the workloads' accounts in your own files.\n"
        };
        self.manifest_of(self.changed().filter(|object| !object.is_workload()).collect(), note)
    }

    fn manifest_of(&self, mut objects: Vec<&Object>, note: &str) -> Option<String> {
        // A pod needs its account and its roles first.
        objects.sort_by_key(|object| object.is_workload());
        let changes = self.changes.iter().map(|change| format!("# - {change}\n"));
        let removed =
            self.removed().map(|object| format!("# {} is no longer needed.\n", identity(object)));
        let header: String = changes.chain(removed).collect();
        let documents = yaml::to_documents(objects.iter().map(|object| &object.value));
        (!objects.is_empty()).then(|| {
            format!("# Apply this over the installed release, to:\n{header}{note}{documents}")
        })
    }

    /// A unified diff of each object as it was rendered, headed by the file that holds it.
    pub fn diff(&self) -> String {
        let text = |object: &Object| yaml::to_string(&object.value);
        let label = |object: &Object| format!("{}\t{}", object.source, identity(object));
        // Changes keep each object in its place, and add new ones at the end.
        let pairs =
            self.objects.iter().enumerate().map(|(index, after)| (self.original.get(index), after));
        pairs
            .filter(|(before, after)| *before != Some(after))
            .map(|(before, after)| {
                let (old, new) = (before.map(text).unwrap_or_default(), text(after));
                let old_label = before.map_or("/dev/null".to_owned(), label);
                unified_diff((&old_label, &old), (&label(after), &new))
            })
            .collect()
    }
}
