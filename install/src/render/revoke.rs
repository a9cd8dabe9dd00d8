//! Takes one permission out of a role, and leaves it all the others.

use std::str::FromStr;

use pvcheck_model::evidence::Permission;
use pvcheck_model::object::Object;
use pvcheck_model::rbac::{Rule, names_resource};
use serde_json::json;

const ALL: &str = "*";
/// What is left of `*` once a verb is taken from it.
const VERBS: [&str; 8] =
    ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];

/// `VERB RESOURCE[.GROUP][/SUBRESOURCE]`. With no group it applies in every group.
#[derive(Debug)]
pub(super) struct Revocation {
    revoked: Permission,
    in_every_group: bool,
}

impl FromStr for Revocation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let in_every_group = !text.contains('.');
        text.parse()
            .map(|revoked| Self { revoked, in_every_group })
            .map_err(|_| format!("`{text}` is not VERB RESOURCE[.GROUP][/SUBRESOURCE]"))
    }
}

impl Revocation {
    /// Says whether `object` is a role that granted the permission.
    pub(super) fn apply(&self, object: &mut Object) -> Result<bool, String> {
        let (mut kept, mut was_granted) = (Vec::new(), false);
        for rule in Rule::all_of(object) {
            let rest =
                self.subtract(&rule).map_err(|cause| format!("{} {cause}", object.reference()))?;
            was_granted |= rest.is_some();
            kept.extend(rest.unwrap_or_else(|| vec![rule]));
        }
        if was_granted {
            object.value["rules"] = json!(kept);
        }
        Ok(was_granted)
    }

    /// The rules that grant all else that `rule` does, or none where it does not grant the
    /// permission.
    fn subtract(&self, rule: &Rule) -> Result<Option<Vec<Rule>>, &'static str> {
        let Self { revoked, in_every_group } = self;
        let split =
            |words: &[String], is_hit: &dyn Fn(&str) -> bool| -> (Vec<String>, Vec<String>) {
                words.iter().cloned().partition(|word| word == ALL || is_hit(word))
            };
        let (groups, other_groups) =
            split(&rule.api_groups, &|group| *in_every_group || group == revoked.group);
        let (resources, other_resources) =
            split(&rule.resources, &|listed| names_resource(listed, revoked));
        let (verbs, mut other_verbs) =
            split(&rule.verbs, &|verb| [verb, ALL].contains(&&*revoked.verb));
        if groups.is_empty() || resources.is_empty() || verbs.is_empty() {
            return Ok(None);
        }
        if resources.iter().any(|resource| *resource != revoked.rule_resource()) {
            return Err("grants it through a `*` resource, from which nothing can be taken");
        }
        if verbs.iter().any(|verb| verb == ALL) && revoked.verb != ALL {
            other_verbs.retain(|verb| !VERBS.contains(&&**verb));
            other_verbs
                .extend(VERBS.into_iter().filter(|verb| *verb != revoked.verb).map(String::from));
        }
        let rest = [
            Rule { api_groups: other_groups, ..rule.clone() },
            Rule { api_groups: groups.clone(), resources: other_resources, ..rule.clone() },
            Rule { api_groups: groups, resources, verbs: other_verbs, ..rule.clone() },
        ];
        Ok(Some(rest.into_iter().filter(|rule| !rule.permissions().is_empty()).collect()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use k8s_openapi::api::rbac::v1::PolicyRule;
    use proptest::prelude::*;
    use proptest::sample::{select, subsequence};
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn grants(rules: &[Value]) -> BTreeSet<String> {
        let mut all = BTreeSet::new();
        for rule in rules {
            let words = |key: &str| rule[key].as_array().unwrap().iter().filter_map(Value::as_str);
            for (group, resource) in
                words("apiGroups").flat_map(|g| words("resources").map(move |r| (g, r)))
            {
                all.extend(words("verbs").map(|verb| format!("{verb} {resource} [{group}]")));
            }
        }
        all
    }

    fn subtract(text: &str, rule: &Value) -> Result<Option<Vec<Value>>, &'static str> {
        let rule: PolicyRule = serde_json::from_value(rule.clone()).unwrap();
        let rest = text.parse::<Revocation>().unwrap().subtract(&Rule::from(&rule))?;
        Ok(rest.map(|rules| rules.iter().map(|rule| json!(rule)).collect()))
    }

    #[test]
    fn exactly_the_named_permission_goes() {
        let rule = json!({
            "apiGroups": ["", "a.io"],
            "resources": ["pods", "pods/log"],
            "verbs": ["get", "list"],
            "resourceNames": ["n"],
        });
        for (text, lost) in [
            ("get pods.a.io/log", &["get pods/log [a.io]"][..]),
            ("get pods", &["get pods []", "get pods [a.io]"]),
            ("* pods.", &["get pods []", "list pods []"]),
        ] {
            let rest = subtract(text, &rule).unwrap().unwrap();
            let (before, after) = (grants(std::slice::from_ref(&rule)), grants(&rest));
            assert_eq!(Vec::from_iter(before.symmetric_difference(&after)), lost, "{text}");
            assert!(rest.iter().all(|rule| rule["resourceNames"] == json!(["n"])));
        }
        assert_eq!(subtract("delete pods", &rule), Ok(None));
    }

    #[test]
    fn a_star_verb_is_spelt_out_and_a_star_resource_is_refused() {
        let mut rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["*"]});
        let rest = grants(&subtract("watch pods", &rule).unwrap().unwrap());
        assert_eq!((rest.len(), rest.contains("watch pods []")), (7, false));
        rule["resources"] = json!(["*"]);
        assert!(subtract("watch pods", &rule).is_err());
    }

    const GROUPS: &[&str] = &["", "a.io", "b.a.io"];
    const RESOURCES: &[&str] = &["pods", "pods/log", "leases"];

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(21),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_rule_loses_what_is_revoked_and_nothing_else(
            groups in subsequence(GROUPS, 1..=3),
            resources in subsequence(RESOURCES, 1..=3),
            verbs in subsequence(&["get", "list", "delete", ALL][..], 1..=3),
            verb in select(&["get", "delete", ALL][..]),
            resource in select(RESOURCES),
            group in proptest::option::of(select(GROUPS)),
        ) {
            let spelt_out = |rules: &[Value]| -> BTreeSet<String> {
                let each = |grant: &String| VERBS.map(|verb| grant.replace(ALL, verb));
                grants(rules).iter().flat_map(each).collect()
            };
            let rule = json!({"apiGroups": groups, "resources": resources, "verbs": verbs});
            let named = group.as_ref().map_or(GROUPS, std::slice::from_ref);
            let revoked = json!({"apiGroups": named, "resources": [resource], "verbs": [verb]});
            let mut text = format!("{verb} {resource}");
            if let Some(group) = group {
                text.insert_str(text.find('/').unwrap_or(text.len()), &format!(".{group}"));
            }

            let rest = subtract(&text, &rule).unwrap();
            let before = spelt_out(&[rule]);
            let expected = &before - &spelt_out(&[revoked]);
            let changed = (expected != before).then_some(expected);
            prop_assert_eq!(rest.map(|rest| spelt_out(&rest)), changed);
        }
    }
}
