//! Leader election on a Lease.
//!
//! The Lease crates report leadership as a flag that a background task updates. A process that was frozen wakes with
//! that flag still set. Here each write first compares a deadline with the monotonic clock.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;

use super::{Health, describe, status_code};
use crate::model::{Time, Version};
use crate::names;

/// How long others wait after the last renewal that they saw.
const LEASE: Duration = Duration::from_secs(15);
/// How long the holder trusts a renewal. The rest of the lease is for its requests in flight.
const TRUST: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
const ATTEMPT: Duration = Duration::from_secs(4);

/// One candidate.
pub struct Election {
    api: Api<Lease>,
    identity: String,
    valid_until: Mutex<Instant>,
    /// The other holder's last version, and when it was first seen. Their clock is never trusted.
    container: Mutex<(Option<String>, Instant)>,
    /// The first and the last failure of the latest run of failed attempts.
    outage: Mutex<Option<(Instant, Instant)>>,
    history: Mutex<LeaseHistory>,
}

/// What the Lease has shown of the store.
#[derive(Default)]
struct LeaseHistory {
    newest: Option<Version>,
    /// The second of its renewal, when it was last seen.
    renewed: Option<i64>,
    /// When it last looked as if etcd had been restored.
    restored_at: Option<Time>,
}

impl LeaseHistory {
    /// Notes a version of the Lease. Returns whether the store has gone back since the last.
    ///
    /// The time goes on the Lease: the write that takes it wipes out the hint, and the next holder must wait no less.
    fn see(&mut self, lease: &mut Lease, now: Time) -> bool {
        let Some(version) = lease.resource_version().and_then(|text| text.parse().ok()) else { return false };
        let went_back = self.newest.is_some_and(|newest| version < newest);
        // A process that starts after a restore has only this hint: the Lease was never released, and is long expired.
        let renewed =
            lease.spec.iter().filter(|spec| spec.holder_identity.is_some()).find_map(|it| it.renew_time.as_ref());
        let is_old = |renewed: &MicroTime| now.timestamp() - renewed.0.as_second() > LEASE.as_secs() as i64;
        // After a restore with `--bump-revision`, only the time of the renewal has gone back.
        let is_earlier = |renewed: &MicroTime| self.renewed > Some(renewed.0.as_second() + LEASE.as_secs() as i64);
        let is_rewound = renewed.is_some_and(is_earlier);
        self.renewed = renewed.map(|renewed| renewed.0.as_second());
        let seen = (went_back || is_rewound || self.newest.is_none() && renewed.is_some_and(is_old)).then_some(now);
        let noted = lease.annotations().get(names::RESTORED_ANNOTATION).and_then(|text| text.parse().ok());
        (self.newest, self.restored_at) =
            (Some(version), self.restored_at.max(seen).max(noted.filter(|it| *it <= now)));
        if let Some(at) = self.restored_at {
            lease.annotations_mut().insert(names::RESTORED_ANNOTATION.into(), at.to_rfc3339());
        }
        went_back
    }
}

impl Election {
    /// A candidate. No two live processes may share an identity.
    pub fn new(client: Client, identity: String) -> Self {
        let (api, now) = (Api::namespaced(client, names::NAMESPACE), Instant::now());
        let (outage, history) = Default::default();
        Self { api, identity, valid_until: Mutex::new(now), container: Mutex::new((None, now)), outage, history }
    }

    /// Whether this process may write.
    pub fn is_leader(&self) -> bool {
        Instant::now() < *self.valid_until.lock()
    }

    /// When the API server was last out of reach, from the first failure to the last.
    pub fn last_outage(&self) -> Option<(Instant, Instant)> {
        *self.outage.lock()
    }

    /// When the store last seemed to have gone back.
    pub fn last_restore(&self) -> Option<Time> {
        self.history.lock().restored_at
    }

    fn went_back(&self, lease: &mut Lease) -> bool {
        self.history.lock().see(lease, chrono::Utc::now())
    }

    /// Resolves on becoming the leader.
    pub async fn acquire(&self, health: &Health) {
        while !self.attempt().await {
            health.passed(self.last_outage().is_none_or(|(_, last)| last.elapsed() > ATTEMPT));
            tokio::time::sleep(RETRY / 2).await;
        }
    }

    /// Renews the lease, and resolves once it may have run out.
    pub async fn keep(&self) {
        let mut renewed = true;
        loop {
            tokio::time::sleep(if renewed { RETRY } else { RETRY / 4 }).await;
            if !self.is_leader() {
                return;
            }
            renewed = self.attempt().await;
        }
    }

    /// Lets the next candidate take over at once.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.api.get(names::OPERATOR).await.ok()?;
            lease.spec.as_mut()?.holder_identity.take_if(|holder| *holder == self.identity)?;
            self.api.replace(names::OPERATOR, &PostParams::default(), &lease).await.ok()
        };
        let _ = tokio::time::timeout(RETRY, release).await;
    }

    async fn attempt(&self) -> bool {
        let started = Instant::now();
        let held = match tokio::time::timeout(ATTEMPT, self.take()).await {
            Ok(Ok(held)) => held,
            Ok(Err(error)) if matches!(status_code(&error), Some(409 | 429)) => return false,
            failure => {
                let began =
                    self.last_outage().filter(|(_, last)| last.elapsed() < LEASE).map_or(started, |(first, _)| first);
                *self.outage.lock() = Some((began, Instant::now()));
                let why =
                    failure.map_or("timed out".into(), |result| result.err().map(|e| describe(&e)).unwrap_or_default());
                tracing::warn!("cannot take or renew the lease: {why}");
                return false;
            }
        };
        *self.valid_until.lock() = if held { started + TRUST } else { started };
        held
    }

    async fn take(&self) -> kube::Result<bool> {
        let mut lease = self.api.get_opt(names::OPERATOR).await?.unwrap_or_default();
        if self.went_back(&mut lease) {
            tracing::warn!("the store went back, as after a restore of etcd, so everything is listed again");
            return Ok(false);
        }
        let (version, now) = (lease.metadata.resource_version.clone(), MicroTime(Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        let holder = spec.holder_identity.replace(self.identity.clone()).unwrap_or_default();
        if holder != self.identity {
            let mut container = self.container.lock();
            // A Lease that was deleted under its holder still has to run out.
            let vacant = holder.is_empty() && (version.is_some() || container.0.is_none());
            if version.is_some() && container.0 != version {
                *container = (version.clone(), Instant::now());
            }
            if !vacant && container.1.elapsed() < LEASE {
                return Ok(false);
            }
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.renew_time, spec.lease_duration_seconds) = (Some(now), Some(LEASE.as_secs() as i32));
        lease.metadata.name = Some(names::OPERATOR.into());
        let mut written = match version {
            Some(_) => self.api.replace(names::OPERATOR, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        Ok(!self.went_back(&mut written))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_next_holder_knows_of_a_restore_that_the_last_one_saw() {
        let at = |second| Time::from_timestamp(second, 0).unwrap();
        let spec = json!({"holderIdentity": "a", "renewTime": "1970-01-01T00:01:40.000000Z"});
        let mut lease: Lease =
            serde_json::from_value(json!({"metadata": {"resourceVersion": "5"}, "spec": spec})).unwrap();
        let mut first = LeaseHistory { newest: Some(9), ..LeaseHistory::default() };
        assert!(first.see(&mut lease, at(101)));
        let mut second = LeaseHistory::default();
        assert!(!second.see(&mut lease.clone(), at(103)));
        assert_eq!([first.restored_at, second.restored_at], [Some(at(101)); 2]);

        lease.metadata.annotations = None;
        for (now, expected) in [(110, None), (130, Some(at(130)))] {
            let mut newcomer = LeaseHistory::default();
            newcomer.see(&mut lease.clone(), at(now));
            assert_eq!(newcomer.restored_at, expected);
        }
        for (renewed, expected) in [(105, None), (200, Some(at(202)))] {
            let mut holder = LeaseHistory { newest: Some(4), renewed: Some(renewed), restored_at: None };
            holder.see(&mut lease.clone(), at(202));
            assert_eq!(holder.restored_at, expected, "the revision was bumped");
        }
    }
}
