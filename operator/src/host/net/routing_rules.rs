//! The rules that send some packets to a routing table of podnet's own. Each has its table's number as its priority.

use futures::TryStreamExt;
use podnet_crds::cidr::Family;
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use rtnetlink::{Handle, IpVersion};

async fn find(handle: &Handle, family: Family, table: u32) -> anyhow::Result<Option<RuleMessage>> {
    let version = if family == Family::V4 { IpVersion::V4 } else { IpVersion::V6 };
    let rules: Vec<RuleMessage> = handle.rule().get(version).execute().try_collect().await?;
    Ok(rules.into_iter().find(|rule| rule.attributes.contains(&RuleAttribute::Table(table))))
}

/// Has the packets of `families` that meet `tests` looked up in `table`, and those of no other family. Returns whether the
/// kernel has understood the tests: it leaves out one that it does not know.
pub async fn keep(handle: &Handle, families: &[Family], table: u32, tests: &[RuleAttribute]) -> anyhow::Result<bool> {
    let is_right = |rule: &RuleMessage| tests.iter().all(|test| rule.attributes.contains(test));
    for family in [Family::V4, Family::V6] {
        // A kernel without this family, or without rules, has none to remove.
        let (found, is_wanted) = (find(handle, family, table).await.unwrap_or_default(), families.contains(&family));
        if let Some(stale) = found.clone().filter(|rule| !is_wanted || !is_right(rule)) {
            handle.rule().del(stale).execute().await?;
        }
        if is_wanted && !found.as_ref().is_some_and(is_right) {
            let mut request = handle.rule().add().table_id(table).priority(table).action(RuleAction::ToTable);
            request.message_mut().attributes.extend_from_slice(tests);
            match family {
                Family::V4 => request.v4().execute().await?,
                Family::V6 => request.v6().execute().await?,
            }
            if !find(handle, family, table).await?.as_ref().is_some_and(is_right) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
