//! Streams generated audit logs and container logs through offline diagnosis, and prints the speed
//! and peak memory. Files that are named are repeated up to the size, and measured too.
//!
//! `cargo bench --workspace --bench logs [-- MEGABYTES... FILE...]`

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::time::Instant;

use pvcheck_diagnosis::offline::Offline;
use serde_json::json;

const REFUSED: [&str; 3] = ["leases", "secrets", "nodes"];

/// An event as the API server writes it at level Metadata.
fn event(number: u64, refused: bool) -> String {
    let resource = if refused { REFUSED[number as usize % REFUSED.len()] } else { "pods" };
    let user = "system:serviceaccount:storage:driver";
    let name = format!("object-{number}");
    let status = if refused {
        let message = format!(
            "{resource} \"{name}\" is forbidden: User \"{user}\" cannot get resource \
             \"{resource}\" in API group \"\" in the namespace \"storage\""
        );
        json!({
            "metadata": {},
            "status": "Failure",
            "message": message,
            "reason": "Forbidden",
            "code": 403,
        })
    } else {
        json!({"metadata": {}, "code": 200})
    };
    json!({
        "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Metadata",
        "auditID": format!("{number:036x}"),
        "stage": "ResponseComplete",
        "requestURI": format!("/api/v1/namespaces/storage/{resource}/{name}"), "verb": "get",
        "user": {
            "username": user,
            "groups": [
                "system:serviceaccounts",
                "system:serviceaccounts:storage",
                "system:authenticated",
            ],
            "extra": {"authentication.kubernetes.io/pod-name": ["driver-0"]},
        },
        "sourceIPs": ["10.0.0.7"], "userAgent": "driver/v1.0.0 (linux/amd64) kubernetes/0000000",
        "objectRef": {
            "resource": resource,
            "namespace": "storage",
            "name": name,
            "apiVersion": "v1",
        },
        "responseStatus": status,
        "requestReceivedTimestamp": "2025-01-02T03:04:05.000006Z",
        "stageTimestamp": "2025-01-02T03:04:05.000906Z",
        "annotations": {
            "authorization.k8s.io/decision": if refused { "forbid" } else { "allow" },
            "authorization.k8s.io/reason": "",
        },
    })
    .to_string()
}

fn peak_memory() -> Option<String> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().to_owned())
}

/// A line of a provisioner that serves one claim after another, each with names of its own.
fn sidecar_line(number: u64) -> String {
    let serial = (number / 8).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (claim, uid) = (format!("team-{}/data-{}", serial % 97, number / 8), format!("{serial:x}"));
    let event = format!(r#"event.go:389] "Event occurred" object="{claim}" type="Normal""#);
    let words = match number % 8 {
        0 => format!(r#"controller.go:1366] provision "{claim}" class "fast": started"#),
        1 => format!(
            "{event} reason=\"Provisioning\" message=\"External provisioner is provisioning \
             volume for claim \\\"{claim}\\\"\""
        ),
        2 => format!(
            "connection.go:264] \"GRPC call\" method=\"/csi.v1.Controller/CreateVolume\" \
             request=\"{{\\\"name\\\":\\\"pvc-1{uid}\\\",\\\"required_bytes\\\":{serial}}}\""
        ),
        3 => format!(r#"connection.go:270] "GRPC response" response="vol-1{uid}" err=null"#),
        4 => format!("controller.go:951] successfully created PV pvc-1{uid} for PVC {claim}"),
        5 => format!(
            "{event} reason=\"ProvisioningSucceeded\" message=\"Successfully provisioned volume \
             pvc-1{uid}\""
        ),
        6 => "leaderelection.go:281] successfully renewed lease storage/disk-example".to_owned(),
        _ => {
            format!("reflector.go:808] Watch close - *v1.Node total {} items received", serial % 50)
        }
    };
    format!("{} {words}", klog_header('I', number))
}

fn klog_header(level: char, number: u64) -> String {
    let (second, micros) = (number / 1000, number % 1000 * 997);
    let (hour, minute) = (second / 3600 % 24, second / 60 % 60);
    format!("{level}0102 {hour:02}:{minute:02}:{:02}.{micros:06}       1", second % 60)
}

fn refused_line(number: u64) -> String {
    format!(
        "{} leaderelection.go:332] error retrieving resource lock storage/disk: \
         leases.coordination.k8s.io \"disk\" is forbidden: User \
         \"system:serviceaccount:storage:driver\" cannot get resource \"leases\" in API group \
         \"coordination.k8s.io\" in the namespace \"storage\"",
        klog_header('E', number)
    )
}

fn json_line(number: u64) -> String {
    let words = ["Reconciling volume", "Volume is up to date", "Published volume"];
    json!({
        "level": "info", "ts": 1.7e9 + number as f64 / 1e3, "logger": "controller",
        "msg": words[number as usize % words.len()], "volume": format!("pvc-0{number:x}"),
        "reconcileID": format!("0{:x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
    })
    .to_string()
}

/// Measures a log of these lines. It must give this many `findings`, where that is known.
fn measure(
    title: &str,
    megabytes: u64,
    findings: Option<usize>,
    line: impl Fn(u64) -> String,
) -> io::Result<()> {
    let log = tempfile::NamedTempFile::new()?;
    let mut writer = BufWriter::new(&log);
    let (mut bytes, mut number) = (0, 0);
    while bytes < megabytes * 1_000_000 {
        let line = line(number);
        writeln!(writer, "{line}")?;
        (bytes, number) = (bytes + line.len() as u64 + 1, number + 1);
    }
    writer.flush()?;

    let start = Instant::now();
    let mut offline = Offline::default();
    offline.read("log", File::open(&log)?)?;
    let found = offline.findings(&[]).len();
    assert_eq!(found, findings.unwrap_or(found), "{title}");
    let speed = bytes as f64 / 1e6 / start.elapsed().as_secs_f64();
    let memory = peak_memory().unwrap_or_else(|| "unknown".to_owned());
    writeln!(io::stdout(), "{megabytes} MB, {title}: {speed:.0} MB/s, peak memory {memory}")
}

fn main() -> io::Result<()> {
    let words = || std::env::args().skip(1).filter(|word| !word.starts_with('-'));
    let sizes: Vec<u64> = words().filter_map(|word| word.parse().ok()).collect();
    for &size in if sizes.is_empty() { &[100, 1000][..] } else { &sizes } {
        let refused = Some(REFUSED.len());
        measure("audit log, 1 event in 100 refused", size, refused, |n| event(n, n % 100 == 0))?;
        measure("audit log, every event refused", size, refused, |n| event(n, true))?;
        measure("a busy provisioner's klog", size, Some(0), sidecar_line)?;
        measure("the same from a container runtime", size, Some(0), |n| {
            format!("2025-01-02T03:04:05.{:09}Z stderr F {}", n % 999_999_937, sidecar_line(n))
        })?;
        measure("one refusal, repeated in klog", size, Some(1), refused_line)?;
        measure("a controller's JSON", size, Some(0), json_line)?;
        for file in words().filter(|word| word.parse::<u64>().is_err()) {
            let text = fs::read_to_string(&file)?;
            measure(&file, size, None, |_| text.trim_end().to_owned())?;
        }
    }
    Ok(())
}
