//! Counts writes where they arrive: in the API server's audit log.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use serde_json::Value;

use crate::Cluster;
use crate::kubectl::string;

/// A position in the audit log.
#[derive(Debug, Clone, Copy)]
pub struct AuditMark(u64);

/// One write request, accepted or not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditWrite {
    /// Such as `admin`, `kubelet` or `system:serviceaccount:kube-system:podnet-operator`.
    pub user: String,
    /// `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// Such as `leases`, or `pods/eviction` for a subresource.
    pub resource: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// Whether its URL asked for a dry run.
    pub dry_run: bool,
    /// The HTTP status of the answer.
    pub code: u64,
    /// When that was given, in RFC 3339.
    pub answered: String,
}

impl Cluster {
    /// The audit log's present end.
    pub fn audit_mark(&self) -> AuditMark {
        AuditMark(fs::metadata(self.state_dir().join("audit.log")).expect("there is an audit log").len())
    }

    /// Every write request since a mark, oldest first.
    pub fn writes_since(&self, mark: AuditMark) -> Vec<AuditWrite> {
        self.audit_tail(mark).read()
    }

    /// Follows the audit log from a mark.
    pub fn audit_tail(&self, mark: AuditMark) -> AuditTail {
        let mut log = File::open(self.state_dir().join("audit.log")).expect("there is an audit log");
        log.seek(SeekFrom::Start(mark.0)).expect("the audit log is a file");
        AuditTail { log: BufReader::new(log), line: String::new() }
    }
}

/// A reader of the audit log.
pub struct AuditTail {
    log: BufReader<File>,
    /// The start of a line that the API server is still writing.
    line: String,
}

impl AuditTail {
    /// The write requests since the last call.
    pub fn read(&mut self) -> Vec<AuditWrite> {
        let mut writes = Vec::new();
        while self.log.read_line(&mut self.line).is_ok() && self.line.ends_with('\n') {
            writes.extend(serde_json::from_str(&self.line).map(|event| parse(&event)));
            self.line.clear();
        }
        writes
    }
}

fn parse(event: &Value) -> AuditWrite {
    let object = &event["objectRef"];
    let subresource = object["subresource"].as_str().map(|name| format!("/{name}")).unwrap_or_default();
    AuditWrite {
        user: string(&event["user"]["username"]),
        verb: string(&event["verb"]),
        resource: string(&object["resource"]) + &subresource,
        namespace: string(&object["namespace"]),
        name: string(&object["name"]),
        dry_run: string(&event["requestURI"]).contains("dryRun="),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
        answered: string(&event["stageTimestamp"]),
    }
}
