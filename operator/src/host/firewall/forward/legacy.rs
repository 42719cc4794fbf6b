//! The `FORWARD` chain of iptables' legacy backend, which nftables cannot see.

use std::fmt::Write;

use ipnet::IpNet;
use podnet_crds::cidr::Family;

use super::edit::{Accept, ChainReport, ForeignRule, plan};
use crate::host::system::command::{Failed, run};

/// The exit code with which iptables says that it could not get its lock.
const BUSY: i32 = 4;

fn classify(line: &str) -> ForeignRule {
    let rule = line.trim_start_matches("-A FORWARD ");
    // Only a comment may come before the target.
    let bare = match rule.strip_prefix("-m comment --comment ") {
        Some(rest) => rest.split_once(if rest.starts_with('"') { "\" " } else { " " }).map_or(rest, |(_, bare)| bare),
        None => rule,
    };
    let is_catch_all = bare == "-j DROP" || bare.starts_with("-j REJECT");
    let target = rule.rsplit('"').next().and_then(|end| end.rsplit_once("-j ")?.1.split(' ').next());
    ForeignRule::own(line).unwrap_or(match target {
        _ if is_catch_all => ForeignRule::CatchAll,
        Some("ACCEPT" | "MARK" | "LOG") => ForeignRule::Harmless,
        _ => ForeignRule::Other,
    })
}

/// Returns whether the chain had to be changed.
async fn mend_family(program: &str, wanted: &[Accept]) -> anyhow::Result<bool> {
    let listing = run(program, &["--wait", "1", "--list-rules", "FORWARD"], "").await?;
    let lines: Vec<&str> = listing.lines().filter(|line| line.starts_with("-A ")).collect();
    let rules: Vec<ForeignRule> = lines.iter().map(|line| classify(line)).collect();
    let Some(edit) = plan(listing.starts_with("-P FORWARD DROP"), &rules, wanted) else { return Ok(false) };
    let mut script = String::from("*filter\n");
    edit.remove.iter().try_for_each(|index| writeln!(script, "-D{}", &lines[*index][2..]))?;
    let first = edit.before.map(|before| 1 + before - edit.remove.iter().filter(|index| **index < before).count());
    for (index, accept) in wanted.iter().enumerate() {
        let place = first.map_or("-A FORWARD".into(), |first| format!("-I FORWARD {}", first + index));
        let (end, comment) = (if accept.is_source { "-s" } else { "-d" }, accept.comment());
        writeln!(script, "{place} {end} {} -m comment --comment \"{comment}\" -j ACCEPT", accept.range)?;
    }
    run(&format!("{program}-restore"), &["--wait", "5", "--noflush"], &(script + "COMMIT\n")).await?;
    Ok(true)
}

/// Whether the host uses this backend for `ip` or `ip6`. Running its program would create the table on one that does not.
pub fn is_used(name: &str) -> bool {
    let tables = std::fs::read_to_string(format!("/proc/net/{name}_tables_names")).unwrap_or_default();
    tables.lines().any(|table| table == "filter")
}

/// Mends the chain of each family.
pub async fn mend(ranges: &[IpNet], outcome: &mut ChainReport) {
    for (family, name) in [(Family::V4, "ip"), (Family::V6, "ip6")] {
        if is_used(name) {
            let (program, wanted) = (format!("{name}tables-legacy"), Accept::all(ranges, Some(family)));
            match mend_family(&program, &wanted).await {
                Ok(changed) => outcome.mended.extend(changed.then(|| format!("{program}'s FORWARD chain"))),
                // kube-proxy can hold the lock for long. The next look tries again.
                Err(error)
                    if wanted.is_empty() || error.downcast_ref().is_some_and(|it: &Failed| it.code == Some(BUSY)) => {}
                Err(error) => outcome.closed.push(format!("{program}'s FORWARD chain ({error:#})")),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rule_without_a_test_catches_all() {
        for (rule, found) in [
            ("-j REJECT --reject-with icmp-host-prohibited", ForeignRule::CatchAll),
            ("-m comment --comment \"999 drop all\" -j DROP", ForeignRule::CatchAll),
            ("-m comment --comment last -j DROP", ForeignRule::CatchAll),
            ("-m comment --comment policy -m mark --mark 0x1 -j DROP", ForeignRule::Other),
            ("-o weave -j DROP", ForeignRule::Other),
            ("-j DROP-LOG", ForeignRule::Other),
            ("-m comment --comment \"was -j ACCEPT\" -g POLICY", ForeignRule::Other),
            ("-m comment --comment \"cali:x\" -j MARK --set-xmark 0x1/0x1", ForeignRule::Harmless),
        ] {
            assert_eq!(classify(&format!("-A FORWARD {rule}")), found, "{rule}");
        }
    }
}
