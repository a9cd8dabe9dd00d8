//! The RBAC evaluator. A live test also holds it against a real API server.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use pvcheck_diagnosis::rbac::Rbac;
use pvcheck_model::evidence::Request;
use pvcheck_model::input::Source;
use pvcheck_model::object::Object;
use serde_json::{Value, json};

use crate::cell::{USER, objects, request};

const RBAC: &str = "apiVersion: rbac.authorization.k8s.io/v1";
const ME: &str = "{kind: ServiceAccount, name: ctl, namespace: store}";

fn cluster_role(name: &str, rest: &str) -> String {
    format!(
        "{{{RBAC}, kind: ClusterRole, metadata: {{name: {name}, \
         labels: {{is: {name}}}}}, {rest}}}\n"
    )
}

fn binding(namespace: Option<&str>, subject: &str) -> String {
    let (kind, place) = match namespace {
        Some(namespace) => ("RoleBinding", format!(", namespace: {namespace}")),
        None => ("ClusterRoleBinding", String::new()),
    };
    format!(
        "{{{RBAC}, kind: {kind}, metadata: {{name: b{place}}}, roleRef: {{kind: ClusterRole, \
         name: r}}, subjects: [{subject}]}}\n"
    )
}

fn allows(manifests: &str, asked: &str) -> bool {
    Rbac::new(&objects(manifests)).allows(&request(USER, asked))
}

#[test]
fn a_rule_matches_as_on_the_api_server() {
    let on = |resources: &str| format!("apiGroups: [''], resources: [{resources}], verbs: [get]");
    let urls = |urls: &str| format!("nonResourceURLs: [{urls}], verbs: [get]");
    for (rule, granted, refused) in [
        (on("pods"), "get pods", "get pods/log"),
        (on("pods"), "get pods a/b", "get pods.metrics.k8s.io"),
        (on("pods/log"), "get pods/log", "get pods"),
        (on("'*'"), "get pods/log", "get /metrics"),
        (on("'*/status'"), "get pods/status", "get pods"),
        (on("'pods/*', nodes"), "get nodes", "get pods/log"),
        (on("pods") + ", resourceNames: [b]", "get pods a/b", "get pods a/"),
        (on("pods") + ", resourceNames: ['*']", "get pods a/*", "get pods a/b"),
        (
            "apiGroups: ['*'], resources: [pods], verbs: ['*']".to_owned(),
            "bind pods.x",
            "get nodes",
        ),
        (urls("/healthz"), "get /healthz", "get /healthz/ready"),
        (urls("'/logs/*'"), "get /logs/a/b", "get /logs"),
        (urls("'*'"), "get /anything", "get pods"),
    ] {
        let manifests = cluster_role("r", &format!("rules: [{{{rule}}}]")) + &binding(None, ME);
        assert!(allows(&manifests, granted), "{rule}: {granted}");
        assert!(!allows(&manifests, refused), "{rule}: {refused}");
    }
}

#[test]
fn a_binding_reaches_its_subjects_in_its_scope() {
    let role = cluster_role(
        "r",
        "rules: [{apiGroups: [''], resources: [pods], verbs: [get]}, {nonResourceURLs: ['*'], \
         verbs: [get]}]",
    );
    let nameless = "{kind: ServiceAccount, name: ctl}";
    for (namespace, subject, asked, expected) in [
        (Some("a"), ME, "get pods a/", true),
        (Some("a"), ME, "get pods b/", false),
        (Some("a"), ME, "get pods", false),
        (Some("a"), ME, "get /metrics", false),
        (Some("store"), nameless, "get pods store/", true),
        (Some("a"), nameless, "get pods a/", false),
        (None, nameless, "get pods", false),
        (None, "{kind: Group, name: 'system:serviceaccounts'}", "get pods", true),
        (None, "{kind: Group, name: 'system:serviceaccounts:store'}", "get pods", true),
        (None, "{kind: Group, name: 'system:serviceaccounts:a'}", "get pods", false),
        (None, "{kind: Group, name: 'system:authenticated'}", "get pods", true),
        (None, "{kind: User, name: 'system:serviceaccount:store:ctl'}", "get pods", true),
        (None, "{kind: User, name: ctl}", "get pods", false),
    ] {
        let manifests = role.clone() + &binding(namespace, subject);
        assert_eq!(allows(&manifests, asked), expected, "{namespace:?} {subject} {asked}");
    }
}

#[test]
fn an_aggregated_role_has_the_rules_of_those_it_selects_and_not_its_own() {
    let rules = |resource: &str| {
        format!("rules: [{{apiGroups: [''], resources: [{resource}], verbs: [get]}}]")
    };
    let manifests = [
        cluster_role(
            "r",
            &format!(
                "aggregationRule: {{clusterRoleSelectors: [{{matchLabels: \
            {{is: middle}}}}]}}, {}",
                rules("secrets")
            ),
        ),
        cluster_role(
            "middle",
            "aggregationRule: {clusterRoleSelectors: [{matchExpressions: \
            [{key: is, operator: In, values: [leaf, r]}]}]}",
        ),
        cluster_role("leaf", &rules("pods")),
        cluster_role("stranger", &rules("nodes")),
        binding(None, ME),
    ]
    .concat();
    assert!(allows(&manifests, "get pods"));
    assert!(!allows(&manifests, "get nodes"));
    assert!(!allows(&manifests, "get secrets"));
}

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn object(value: Value) -> Object {
    Object { value, source: Source::file("generated") }
}

/// Roles and bindings over a few names, so that they often meet.
pub fn any_rbac() -> impl Strategy<Value = Vec<Object>> {
    let some = |words: &[&'static str]| subsequence(words.to_vec(), 1..=2);
    let rule = (
        some(&["", "apps", "*"]),
        some(&["pods", "pods/log", "secrets", "*/log", "*"]),
        some(&["get", "create", "*"]),
        subsequence(vec!["x", "y"], 0..=1),
    )
        .prop_map(|(groups, resources, verbs, names)| {
            json!({
                "apiGroups": groups,
                "resources": resources,
                "verbs": verbs,
                "resourceNames": names,
            })
        });
    let scope = || select(vec![None, Some("store"), Some("other")]);
    let head = |kind: &str, name: &str, namespace: Option<&str>| {
        let kind = if namespace.is_some() { kind.to_owned() } else { format!("Cluster{kind}") };
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": name, "namespace": namespace},
        })
    };
    let role = (select(vec!["r", "s"]), scope(), prop::collection::vec(rule, 0..3)).prop_map(
        move |(name, namespace, rules)| {
            let mut role = head("Role", name, namespace);
            role["rules"] = rules.into();
            object(role)
        },
    );
    let subject =
        (select(vec!["ctl", "ctl", "default", "typo"]), select(vec!["store", "store", "other"]))
            .prop_map(|(name, namespace)| {
                json!({
                    "kind": "ServiceAccount",
                    "name": name,
                    "namespace": namespace,
                })
            });
    let binding = (
        select(vec!["b", "c"]),
        scope(),
        select(vec!["r", "s"]),
        any::<bool>(),
        prop::collection::vec(subject, 0..3),
    )
        .prop_map(move |(name, namespace, role, is_local, subjects)| {
            let mut binding = head("RoleBinding", name, namespace);
            let kind = if is_local && namespace.is_some() { "Role" } else { "ClusterRole" };
            binding["roleRef"] = json!({"kind": kind, "name": role});
            binding["subjects"] = subjects.into();
            object(binding)
        });
    prop::collection::vec(prop_oneof![role, binding], 0..10).prop_map(|mut objects| {
        objects.sort_by_key(Object::reference);
        objects.dedup_by_key(|object| object.reference());
        objects
    })
}

pub fn any_request() -> impl Strategy<Value = Request> {
    let parts = (
        select(vec!["get", "create"]),
        select(vec!["pods", "pods/log", "secrets", "pods.apps"]),
        select(vec!["/", "store/", "store/x", "other/y", "pvcheck-ab-1/x"]),
    );
    parts.prop_map(|(verb, resource, place)| {
        let mut request = request(USER, &format!("{verb} {resource} {place}"));
        request.name = request.name.filter(|_| verb != "create");
        request
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn more_objects_never_allow_less(
        objects in any_rbac(),
        keep in 0..10usize,
        request in any_request(),
    ) {
        let fewer = &objects[..keep.min(objects.len())];
        prop_assert!(!Rbac::new(fewer).allows(&request) || Rbac::new(&objects).allows(&request));
    }

    #[test]
    fn what_is_allowed_everywhere_is_allowed_anywhere(
        objects in any_rbac(),
        request in any_request(),
    ) {
        let rbac = Rbac::new(&objects);
        let everywhere = Request { namespace: None, name: None, ..request.clone() };
        prop_assert!(!rbac.allows(&everywhere) || rbac.allows(&request));
    }

    #[test]
    fn an_account_that_no_binding_names_is_allowed_nothing(
        objects in any_rbac(),
        request in any_request(),
    ) {
        let stranger = Request {
            user: "system:serviceaccount:store:stranger".to_owned(),
            ..request
        };
        prop_assert!(!Rbac::new(&objects).allows(&stranger));
    }
}
