//! Pods that cannot be made, or lack their image.

use pvcheck_model::finding::{Kind, Scope};

use super::Hit;
use super::message::{Message, Pattern};

static ACCOUNT: Pattern = Pattern::new(
    "serviceaccount",
    r#"error looking up service account (?<namespace>[a-z0-9-]+) / (?<name>[a-z0-9.-]+) :
         serviceaccounts? "* [a-z0-9.-]+? "* not found
       | service account (?<old_namespace>[a-z0-9-]+) / (?<old_name>[a-z0-9.-]+?) was not found"#,
);
static PULL: Pattern = Pattern::new(
    "image",
    r#"(?: failed to pull | back-off pulling
         | failed to apply default ) image (?:tag)? "+ (?<image>[a-z0-9][a-z0-9:@._/-]*) "
       | container image "+ (?<absent>[a-z0-9:@._/-]+) "+ is not present with pull policy"#,
);

pub(super) fn read(message: &Message, hits: &mut Vec<Hit>) {
    for found in message.all(&ACCOUNT) {
        let part = |new, old| found.name(new).or_else(|| found.name(old)).unwrap_or_default();
        let (namespace, name) = (part("namespace", "old_namespace"), part("name", "old_name"));
        let text = format!("service account {namespace}/{name} does not exist");
        let mut hit = Hit::new(found.start(), Kind::MissingServiceAccount, text);
        hit.finding.namespace = Some(Scope::Namespace(namespace));
        hit.finding.name = Some(name);
        hits.push(hit);
    }
    for found in message.all(&PULL) {
        let mut hit = Hit::new(found.start(), Kind::ImagePull, message.quote(found.start()));
        hit.finding.name = found.name("image").or_else(|| found.name("absent"));
        hits.push(hit);
    }
}
