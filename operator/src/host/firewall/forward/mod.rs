//! Lets pod traffic through other people's chains that drop forwarded packets by default, as Docker's does.
//!
//! An accept in a table of podnet's own would not override them. The rules go last, so that whatever drops a packet for
//! a reason, such as a policy engine, still sees it first.

mod edit;
mod legacy;
mod nft;

use std::time::{Duration, Instant};

use edit::ChainReport;
use ipnet::IpNet;
use podnet_crds::cidr;

use super::nftables;
use crate::model::{Problem, Reason};

/// The least time between two looks. kube-proxy can have a hundred thousand chains.
const INTERVAL: Duration = Duration::from_secs(4);

/// Keeps the rules in place.
#[derive(Default)]
pub struct Forwarding {
    /// When the chains were last looked at, and for which ranges.
    looked: Option<(Instant, Vec<IpNet>)>,
    /// The generation of nftables at which they were last found in order.
    generation: Option<u32>,
    closed: Vec<String>,
}

impl Forwarding {
    /// Has every such chain accept exactly these ranges. Returns the chains that it had to mend.
    pub async fn ensure(&mut self, ranges: &[IpNet]) -> anyhow::Result<Vec<String>> {
        let last = self.looked.as_ref().filter(|(_, last)| last == ranges).map(|(at, _)| at.elapsed());
        if last.is_some_and(|since| since < INTERVAL || ranges.is_empty()) {
            return Ok(Vec::new());
        }
        let (mut outcome, generation) = (ChainReport::default(), nftables::generation().await?);
        if last.is_none() || generation != self.generation || !self.closed.is_empty() {
            nft::mend(ranges, &mut outcome).await?;
        }
        legacy::mend(ranges, &mut outcome).await;
        (self.looked, self.generation, self.closed) =
            (Some((Instant::now(), ranges.to_vec())), generation, outcome.closed);
        Ok(outcome.mended)
    }

    /// The fault of a host with a chain that would not take the rules.
    pub fn problem(&self) -> Option<Problem> {
        let (chain, (_, ranges)) = (self.closed.first()?, self.looked.as_ref()?);
        let fix = format!("have the host's firewall forward traffic from and to {}", cidr::join(ranges));
        Some(Reason::ForwardingBlocked.problem(format!("podnet cannot add its rules to {chain}: {fix}")))
    }
}
