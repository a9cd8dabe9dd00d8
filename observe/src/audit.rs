//! Reads the audit log as it grows, and proves that none of it is missing.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use pvcheck_model::error::{Error, Result};
use pvcheck_model::evidence::{AuditRecord, MARKER_PATH, Permission, Request};
use pvcheck_model::object::{Account, ObjectRef};
use pvcheck_model::redact::{Redact, redacted};
use serde_json::Value;
use tokio::sync::watch;

use crate::{Observer, State};

/// How long a marker may take to show in the log. The API server writes each record as it answers.
const MARKER_DEADLINE: Duration = Duration::from_secs(20);
/// The same, where the marker may only ever reach an API server whose log pvcheck does not have.
const PARTIAL_DEADLINE: Duration = Duration::from_secs(2);
/// How often a marker is sent again, since each reaches only one of several API servers.
const MARKER_REPEAT: Duration = Duration::from_secs(1);
/// The API server refuses a request over 3 MiB, and a record holds at most a request and its
/// answer.
const LONGEST_RECORD: u64 = 8 << 20;

impl Observer {
    /// Follows each of `logs` on a thread of its own, which ends with the cluster.
    pub fn follow_audit(self: &Arc<Self>, logs: Vec<Box<dyn Read + Send>>) -> Result<()> {
        self.audit_logs.get_or_init(|| logs.len());
        for (server, log) in logs.into_iter().enumerate() {
            let number = if server == 0 { String::new() } else { format!("-{server}") };
            let copy = Arc::new(self.settings.recorder.file(&format!("audit{number}.jsonl"))?);
            let observer = self.clone();
            std::thread::spawn(move || {
                let read = futures::executor::block_on(observer.read_audit(server, log, copy));
                observer.lose_audit(
                    read.map_or_else(|error| error.to_string(), |()| "it ended".to_owned()),
                );
            });
        }
        Ok(())
    }

    /// Whether there is an audit log that holds every request.
    pub fn has_audit(&self) -> bool {
        self.audit_logs.get() > Some(&0) && !self.has_partial_audit()
    }

    /// Whether there is an audit log, but only of one of several API servers.
    pub fn has_partial_audit(&self) -> bool {
        self.audit_logs.get() > Some(&0) && self.settings.is_audit_partial
    }

    /// The variant's successful writes to what could be locks, where there is an audit log.
    pub fn lock_writes(&self) -> Option<watch::Receiver<Vec<AuditRecord>>> {
        self.has_audit().then(|| self.lock_writes.subscribe())
    }

    /// Returns once every request made so far has been read from the audit log.
    pub async fn catch_up_with_audit(&self) -> Result<()> {
        let Some(&logs @ 1..) = self.audit_logs.get() else { return Ok(()) };
        let marker = format!("{MARKER_PATH}/{:016x}", rand::random::<u64>());
        let awaited = marker.clone();
        let seen = self.until(move |state| {
            (state.markers.values().filter(|it| **it == awaited).count() == logs).then_some(())
        });
        let send = async {
            let mut repeat = tokio::time::interval(MARKER_REPEAT);
            loop {
                repeat.tick().await;
                self.settings.client.touch(&marker).await;
            }
        };
        let deadline = if self.has_audit() { MARKER_DEADLINE } else { PARTIAL_DEADLINE };
        tokio::select! {
            seen = seen => return seen,
            _ = tokio::time::timeout(deadline, send) => {}
        }
        if self.has_partial_audit() {
            return Ok(());
        }
        Err(Error::Environment(format!(
            "the audit log is not complete: a request for {marker} did not show in it within \
             {MARKER_DEADLINE:?}; its policy must record {MARKER_PATH}/*"
        )))
    }

    fn lose_audit(&self, cause: String) {
        self.fail(Error::Environment(format!(
            "the audit log was lost, so a refusal could go unseen: {cause}"
        )));
    }

    async fn read_audit(
        self: &Arc<Self>,
        server: usize,
        log: impl Read,
        copy: Arc<File>,
    ) -> std::io::Result<()> {
        let mut log = BufReader::new(log);
        while !self.closed.is_cancelled() {
            let mut line = Vec::new();
            if log.by_ref().take(LONGEST_RECORD).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let Some(record) = pvcheck_diagnosis::audit::parse_line(&line)? else { continue };
            let copy = copy.clone();
            self.feed(move |observer, state| {
                if observer.take_record(state, server, record) {
                    let written =
                        (&*copy).write_all((redacted(&without_bodies(&line)) + "\n").as_bytes());
                    written.unwrap_or_else(|error| observer.lose_audit(error.to_string()));
                }
            })
            .await;
        }
        Ok(())
    }

    /// Takes a record, and says whether it is worth keeping.
    fn take_record(
        self: &Arc<Self>,
        state: &mut State,
        server: usize,
        mut record: AuditRecord,
    ) -> bool {
        if record.request.permission.resource.starts_with(MARKER_PATH) {
            state.markers.insert(server, record.request.permission.resource);
            self.changed.send_replace(());
            return true;
        }
        record.message.redact();
        self.note_work(state, &record);
        state.diagnosis.audit(&record);
        let is_owned = state.accounts().contains(&record.request.user);
        state.audit_has_accounts |= Account::from_user(&record.request.user).is_some();
        state.audit_has_variant |= is_owned;
        if state.ownership.record(&record) {
            self.sweep(state);
            self.changed.send_replace(());
        }
        if is_owned {
            self.note_lock_write(state, &record);
        }
        is_owned || record.code == 401
    }

    fn note_lock_write(&self, state: &mut State, record: &AuditRecord) {
        let Request { permission: Permission { verb, resource, .. }, namespace, name, .. } =
            &record.request;
        if !matches!(&**verb, "create" | "update" | "patch")
            || !matches!(&**resource, "leases" | "endpoints" | "configmaps")
        {
            return;
        }
        let (succeeded, is_renewal) = ((200..300).contains(&record.code), verb != "create");
        if let Some(name) =
            name.as_ref().filter(|_| resource == "leases" && (is_renewal || succeeded))
        {
            *state
                .leases
                .entry(ObjectRef::new("Lease", namespace.as_deref(), name))
                .or_default() |= is_renewal;
            self.changed.send_replace(());
        }
        if succeeded {
            self.lock_writes.send_modify(|writes| writes.push(record.clone()));
        }
    }
}

/// A user's own audit policy may record whole objects, Secrets among them.
fn without_bodies(line: &[u8]) -> String {
    let mut record: Value = serde_json::from_slice(line).unwrap_or_default();
    if let Some(fields) = record.as_object_mut() {
        fields.retain(|field, _| field != "requestObject" && field != "responseObject");
    }
    record.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_are_left_out_of_the_copy() {
        let line =
            br#"{"verb":"get","requestObject":{"data":1},"responseObject":{"data":2},"stage":"x"}"#;
        assert_eq!(without_bodies(line), r#"{"verb":"get","stage":"x"}"#);
    }
}
