use pvcheck_model::yaml::parse_objects;
use serde_json::{Value, json};

use super::endpoint::is_model;
use super::*;

/// Every way in which a chart hands its pods credentials. Each is marked `users-`.
const INSTALL: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller}
spec:
  template:
    spec:
      initContainers:
        - {name: wait, image: example.test/cli, envFrom: [{secretRef: {name: users-keys}}]}
      containers:
        - name: plugin
          image: example.test/mirror/aws-ebs-csi-driver:v9
          args: [--endpoint=$(CSI_ENDPOINT)]
          env:
            - {name: CSI_ENDPOINT, value: /csi.sock}
            - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: users-keys, key: id}}}
            - {name: AWS_SECRET_ACCESS_KEY, value: users-key}
            - {name: AWS_EC2_ENDPOINT, valueFrom: {configMapKeyRef: {name: users-endpoint, \
                key: url}}}
            - {name: AWS_ROLE_ARN, value: users-role}
            - {name: TOKEN, valueFrom: {secretKeyRef: {name: users-token, key: token}}}
            - {name: https_proxy, value: users-proxy}
          volumeMounts: [{name: home, mountPath: /root/.aws}]
        - {name: sidecar, image: example.test/csi-provisioner}
      volumes:
        - {name: home, secret: {secretName: users-file}}
        - {name: mixed, projected: {sources: [{secret: {name: users-file}}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: tagger}
spec: {template: {spec: {containers: [{name: cli, image: example.test/cli, \
    env: [{name: AWS_PROFILE, value: users-profile}]}]}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node}
spec: {template: {spec: {containers: [{name: ebs-plugin, image: example.test/own-build}]}}}
";

fn wiring(
    variant: Variant,
    statement: Option<Value>,
    install: &str,
) -> Result<(Option<Aws>, Vec<Object>)> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"Statement": statement}).to_string()).unwrap();
    let variant = Variant { iam_policy: statement.map(|_| file.path().to_owned()), ..variant };
    let mut objects = parse_objects(install, "install.yaml").unwrap();
    let aws = Aws::of(&variant, &objects, true)?;
    aws.iter().try_for_each(|aws| aws.rewire(&mut objects))?;
    Ok((aws, objects))
}

fn for_clusters(names: &[&str]) -> Option<Value> {
    let condition = json!({"StringEquals": {"aws:ResourceTag/KubernetesCluster": names}});
    Some(json!({
        "Effect": "Allow",
        "Action": "ec2:*",
        "Resource": "arn:aws-cn:ec2:*:*:*",
        "Condition": condition,
    }))
}

fn driver_args(objects: &[Object]) -> &Value {
    &objects[0].value["spec"]["template"]["spec"]["containers"][0]["args"]
}

#[test]
fn every_aws_container_gets_the_model_and_dummy_keys_and_nothing_of_the_users() {
    let (_, objects) = wiring(Variant::default(), None, INSTALL).unwrap();
    let (model, own): (Vec<_>, Vec<_>) = objects.iter().partition(|object| is_model(object));
    assert_eq!(
        own.iter().map(|object| object.name()).collect::<Vec<_>>(),
        ["controller", "tagger"]
    );
    assert_eq!(model.len(), 3);
    let containers: Vec<_> = own.iter().flat_map(|object| object.containers()).collect();
    assert_eq!(containers.len(), 4);
    for container in containers {
        for (name, value) in [
            ("AWS_EC2_ENDPOINT", endpoint::URL),
            ("AWS_ACCESS_KEY_ID", "pvcheck-dummy"),
            ("AWS_SECRET_ACCESS_KEY", "pvcheck-dummy"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ] {
            let env = json!(container.env);
            let set: Vec<_> =
                env.as_array().unwrap().iter().filter(|it| it["name"] == name).collect();
            assert_eq!(set, [&json!({"name": name, "value": value})]);
        }
    }
    let written = pvcheck_model::yaml::to_documents(own.iter().map(|object| &object.value));
    assert!(!written.contains("users-") && written.contains("/csi.sock"), "{written}");
    assert_eq!(driver_args(&objects), &json!(["controller", "--endpoint=$(CSI_ENDPOINT)"]));
}

#[test]
fn the_flags_beat_the_variant_which_beats_the_policy() {
    let (aws, objects) = wiring(Variant::default(), for_clusters(&["c"]), INSTALL).unwrap();
    assert!(
        aws.unwrap()
            .note()
            .contains("partition aws-cn, region cn-north-1, account 123456789012, cluster tag c")
    );
    assert_eq!(
        driver_args(&objects).as_array().unwrap()[2..],
        ["--k8s-tag-cluster-id=c", "--extra-tags=KubernetesCluster=c"]
    );

    let named = INSTALL.replace("--endpoint=$(CSI_ENDPOINT)", "--k8s-tag-cluster-id=own");
    let (_, objects) = wiring(Variant::default(), for_clusters(&["c"]), &named).unwrap();
    assert_eq!(driver_args(&objects), &json!(["controller", "--k8s-tag-cluster-id=own"]));

    let flags = Variant {
        aws_partition: Some("aws".into()),
        aws_cluster_tag: Some("b".into()),
        ..Variant::default()
    };
    let (aws, objects) = wiring(flags, for_clusters(&["a", "b"]), &named).unwrap();
    assert!(aws.unwrap().note().contains("partition aws,"));
    assert_eq!(driver_args(&objects)[2], "--k8s-tag-cluster-id=b");
}

#[test]
fn what_would_need_a_guess_is_a_usage_error() {
    let other = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, \
        image: example.test/nfs}]}}";
    assert!(wiring(Variant::default(), None, other).unwrap().0.is_none());
    let asked = Variant { aws_partition: Some("aws".into()), ..Variant::default() };
    for (error, cause) in [
        (
            wiring(Variant::default(), for_clusters(&["a", "b"]), INSTALL).unwrap_err(),
            "choose one with --aws-cluster-tag",
        ),
        (
            wiring(Variant::default(), for_clusters(&["a"]), other).unwrap_err(),
            "runs aws-ebs-csi-driver",
        ),
        (Aws::of(&asked, &parse_objects(INSTALL, "f").unwrap(), false).unwrap_err(), "throwaway"),
    ] {
        assert!(matches!(&error, Error::Usage(message) if message.contains(cause)), "{error}");
    }
}

#[test]
fn the_policy_can_be_replaced() {
    let (_, mut objects) = wiring(Variant::default(), None, INSTALL).unwrap();
    assert_eq!(policy_in(&objects), Some(ALLOW_ALL));
    set_policy(&mut objects, "{}");
    assert_eq!(policy_in(&objects), Some("{}"));
}
