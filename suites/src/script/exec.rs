//! Running a scenario's command in a pod, and judging how it ended.

use k8s_openapi::api::core::v1::Pod;
use pvcheck_kube::Execution;
use pvcheck_model::k8s::prelude::*;
use pvcheck_model::object::ObjectRef;
use pvcheck_model::stop::{Result, Stop};
use pvcheck_model::units::Span;

use super::format::Exec;
use super::pods;
use crate::context::CaseContext;

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// What container runtimes say of a program that the image lacks.
const NO_SUCH_PROGRAM: [&str; 2] = ["executable file not found", "no such file or directory"];
const SHOWN_LINES: usize = 20;

/// Runs the command once, in the first pod of `target`.
pub(super) async fn run(case: &CaseContext, target: &ObjectRef, exec: &Exec) -> Result<()> {
    let pods = pods::ready(case, target, &[]).await?;
    let pod = pods.first().ok_or_else(|| Stop::failed(format!("{target} has lost its pod")))?;
    let (at, container) = (pod.reference(), container(pod, exec)?);
    case.step(&format!("running a command in pod {}", at.name));
    let command = match &exec.run {
        Some(script) => ["sh", "-ec", script].map(String::from).into(),
        None => exec.command.clone(),
    };
    let deadline = case.waiter().timeout;
    let running = tokio::time::timeout(deadline, case.client().exec(&at, container, &command));
    let fault = match running.await {
        Ok(Ok(execution)) => match mismatch(exec, &execution) {
            Some(fault) => Stop { details: transcript(&execution), ..Stop::failed(fault) },
            None => return Ok(()),
        },
        Ok(Err(error)) if NO_SUCH_PROGRAM.iter().any(|it| error.cause.contains(it)) => {
            return Err(Stop::misconfigured(error.to_string()));
        }
        Ok(Err(error)) => return Err(error.into()),
        Err(_) => {
            case.client().check_alive().await?;
            Stop::failed(format!("did not end in {}", Span(deadline)))
        }
    };
    Err(Stop { message: format!("the command in pod {} {}", at.name, fault.message), ..fault })
}

fn container<'a>(pod: &'a Pod, exec: &'a Exec) -> Result<&'a str> {
    let first = pod.spec.as_ref().and_then(|spec| spec.containers.first());
    let default = pod.annotation(DEFAULT_CONTAINER).or(first.map(|it| &*it.name));
    let name = exec.container.as_deref().or(default).unwrap_or_default();
    let names: Vec<_> = pod.containers().map(|it| &*it.name).collect();
    if names.contains(&name) {
        return Ok(name);
    }
    let (pod, names) = (pod.name(), names.join(", "));
    Err(Stop::misconfigured(format!("pod {pod} has no container `{name}`; it has {names}")))
}

/// How the result differs from the expected one, in words that follow "the command".
fn mismatch(exec: &Exec, Execution { code, stdout, stderr }: &Execution) -> Option<String> {
    if *code != i32::from(exec.exit_code) {
        let last_words = stderr.lines().rfind(|line| !line.trim().is_empty());
        let last_words = last_words.map(|line| format!(": {}", shortened(line)));
        let wanted = exec.exit_code;
        return Some(format!("exited with {code}, not {wanted}{}", last_words.unwrap_or_default()));
    }
    if let Some(wanted) = exec.stdout.as_deref().filter(|it| it.trim() != stdout.trim()) {
        return Some(format!("printed {:?}, not {:?}", shortened(stdout), shortened(wanted)));
    }
    let lacking =
        exec.contains.as_deref().filter(|it| !stdout.contains(it) && !stderr.contains(it));
    lacking.map(|wanted| format!("did not print {:?}", shortened(wanted)))
}

fn shortened(text: &str) -> String {
    const SHOWN_CHARACTERS: usize = 200;
    let text = text.trim();
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The last lines of each stream.
fn transcript(execution: &Execution) -> String {
    let mut shown = Vec::new();
    for (name, text) in [("output", &execution.stdout), ("error", &execution.stderr)] {
        let lines: Vec<_> = text.lines().collect();
        shown.extend((!lines.is_empty()).then(|| format!("Its standard {name}:")));
        let last = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
        shown.extend(last.iter().map(|line| format!("  {}", shortened(line))));
    }
    shown.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_expectation_can_fail() {
        let ended = Execution { code: 1, stdout: "one\n".into(), stderr: "full\n".into() };
        for (mut keys, fault) in [
            (json!({"exitCode": 1, "stdout": "one", "contains": "full"}), None),
            (json!({"stdout": "one"}), Some("exited with 1, not 0: full")),
            (json!({"exitCode": 1, "stdout": "on"}), Some(r#"printed "one", not "on""#)),
            (json!({"exitCode": 1, "stdout": ""}), Some(r#"printed "one", not """#)),
            (json!({"exitCode": 1, "contains": "two"}), Some(r#"did not print "two""#)),
        ] {
            keys["pod"] = json!("app");
            let exec = serde_json::from_value(keys).unwrap();
            assert_eq!(mismatch(&exec, &ended).as_deref(), fault);
        }
    }
}
