//! The forward chains of nftables, which iptables' usual backend keeps its own among.

use std::io::ErrorKind;

use ipnet::IpNet;
use netlink_packet_netfilter::NetfilterProtoFamily;
use netlink_packet_netfilter::nftables::{
    ChainAttribute, Cmp, DataAttribute, ExpressionAttribute, Expressions, Hook, Immediate, InetHookNumber,
    ListAttribute, Payload, RuleAttribute, RuleMessage, Verdict, VerdictAttribute,
};
use podnet_crds::cidr::Family;
use rtnetlink::packet_core::{DefaultNla, Nla};

use super::edit::{Accept, ChainReport, ForeignRule, plan};
use crate::host::firewall::nftables::{self, Place};
use crate::host::{ACCEPT, DROP, Effect, NETWORK_HEADER, Rule, Test, octets};

/// Where IPv4 and IPv6 have their source and destination, in the network header.
const ADDRESS_OFFSETS: [u32; 4] = [12, 16, 8, 24];

/// Every base chain on the forward hook, and whether its policy drops.
async fn chains() -> anyhow::Result<Vec<(Place, bool)>> {
    let mut found = Vec::new();
    let take = |family, attributes: Vec<ChainAttribute>| {
        let (mut place, mut forwards, mut drops) =
            (Place { family, table: String::new(), chain: String::new() }, false, false);
        for attribute in attributes {
            match attribute {
                ChainAttribute::Table(name) => place.table = name,
                ChainAttribute::Name(name) => place.chain = name,
                ChainAttribute::Hook(hook) => forwards = hook.contains(&Hook::Number(InetHookNumber::Forward.into())),
                ChainAttribute::Policy(policy) => drops = policy == DROP,
                _ => {}
            }
        }
        found.extend(forwards.then_some((place, drops)));
    };
    nftables::each_chain(take).await?;
    Ok(found)
}

fn expressions(rule: &RuleMessage) -> impl Iterator<Item = &Expressions> {
    let attributes = rule.attributes.iter();
    let lists = attributes.filter_map(|it| if let RuleAttribute::Expressions(list) = it { Some(list) } else { None });
    let elements =
        lists.flatten().filter_map(|it| if let ListAttribute::Element(parts) = it { Some(parts) } else { None });
    elements.flatten().filter_map(|it| if let ExpressionAttribute::Data(data) = it { Some(data) } else { None })
}

/// The attributes of an expression that wraps one of iptables' extensions, whose name comes first.
fn text(attributes: &[DefaultNla]) -> String {
    let bytes = |attribute: &DefaultNla| {
        let mut bytes = vec![0; attribute.value_len()];
        attribute.emit_value(&mut bytes);
        bytes
    };
    String::from_utf8_lossy(&attributes.iter().flat_map(bytes).collect::<Vec<u8>>()).into_owned()
}

fn classify(rule: &RuleMessage) -> ForeignRule {
    let comment = |attribute: &RuleAttribute| match attribute {
        RuleAttribute::UserData(bytes) => ForeignRule::own(&String::from_utf8_lossy(bytes)),
        _ => None,
    };
    let (mut own, mut drops, mut tests) = (rule.attributes.iter().find_map(comment), false, false);
    let [drop, accept] = [DROP, ACCEPT]
        .map(|code| Immediate::Data(DataAttribute::Verdict(vec![VerdictAttribute::Code(Verdict::Other(code))])));
    let is_harmless = |last: &Expressions| match last {
        Expressions::Immediate(parts) => parts.contains(&accept),
        Expressions::Other { expression_type, attributes } if expression_type == "target" => {
            ["MARK\0", "LOG\0"].iter().any(|name| text(attributes).starts_with(name))
        }
        Expressions::Other { expression_type, .. } => ["counter", "log"].contains(&expression_type.as_str()),
        other => matches!(other, Expressions::Meta(_)),
    };
    for expression in expressions(rule) {
        match expression {
            Expressions::Immediate(parts) if parts.contains(&drop) => drops = true,
            Expressions::Other { expression_type, attributes } => match (expression_type.as_str(), text(attributes)) {
                ("counter" | "log", _) => {}
                ("match", text) if text.starts_with("comment\0") => own = own.or(ForeignRule::own(&text)),
                ("reject", _) => drops = true,
                ("target", text) if text.starts_with("REJECT\0") => drops = true,
                _ => tests = true,
            },
            _ => tests = true,
        }
    }
    own.unwrap_or(match expressions(rule).last() {
        _ if drops && !tests => ForeignRule::CatchAll,
        Some(last) if is_harmless(last) => ForeignRule::Harmless,
        _ => ForeignRule::Other,
    })
}

/// The values that some rules compare a packet's source or destination with.
fn compared_addresses(rules: &[RuleMessage]) -> Vec<Vec<u8>> {
    let compared = |it: &Cmp| if let Cmp::Data(DataAttribute::Value(bytes)) = it { Some(bytes.clone()) } else { None };
    let (mut values, mut is_address) = (Vec::new(), false);
    for expression in rules.iter().flat_map(expressions) {
        match expression {
            Expressions::Payload(parts) => {
                is_address = parts.contains(&Payload::Base(NETWORK_HEADER))
                    && ADDRESS_OFFSETS.iter().any(|offset| parts.contains(&Payload::Offset(*offset)));
            }
            Expressions::Cmp(parts) if is_address => values.extend(parts.iter().filter_map(compared)),
            Expressions::Bitwise(_) => {}
            _ => is_address = false,
        }
    }
    values
}

/// Whether a table that only its owner may change, as firewalld's, has been told of these ranges.
async fn names_ranges(place: &Place, wanted: &[Accept]) -> anyhow::Result<bool> {
    let values = compared_addresses(&nftables::rules(place.family, &place.table, None).await?);
    // The rule may be for a wider range, and leaves out the bytes past its prefix.
    let is_named = |accept: &Accept| {
        let wider =
            std::iter::successors(Some(accept.range), IpNet::supernet).take_while(|range| range.prefix_len() >= 8);
        wider.into_iter().any(|range| {
            let (whole, bytes) = (octets(range.network()), usize::from(range.prefix_len()).div_ceil(8));
            values.iter().any(|value| *value == whole || *value == whole[..bytes])
        })
    };
    Ok(wanted.iter().all(is_named))
}

pub async fn mend(ranges: &[IpNet], outcome: &mut ChainReport) -> anyhow::Result<()> {
    for (place, policy_drops) in chains().await? {
        let wanted = match place.family {
            NetfilterProtoFamily::Inet => Accept::all(ranges, None),
            NetfilterProtoFamily::IPv4 => Accept::all(ranges, Some(Family::V4)),
            NetfilterProtoFamily::IPv6 => Accept::all(ranges, Some(Family::V6)),
            _ => continue,
        };
        let rules = nftables::rules(place.family, &place.table, Some(&place.chain)).await?;
        let Some(edit) = plan(policy_drops, &Vec::from_iter(rules.iter().map(classify)), &wanted) else { continue };
        let handle = |index: usize| nftables::handle(&rules[index]);
        let add = |accept: &Accept| {
            let test = if accept.is_source { Test::From(accept.range) } else { Test::To(accept.range) };
            let rule = Rule::new(Family::of_range(accept.range), [test], [Effect::Count, Effect::Accept]);
            place.add(&rule, Some(&accept.comment()), edit.before.and_then(handle))
        };
        let removals = edit.remove.iter().filter_map(|index| Some(place.delete(handle(*index)?)));
        let name = format!("the chain {} of the table {}", place.chain, place.table);
        match nftables::commit(removals.chain(wanted.iter().map(add))) {
            Ok(()) => outcome.mended.push(name),
            // Something else has just changed the chain, so the next look is a new one.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(_) if names_ranges(&place, &wanted).await? => {}
            Err(error) => outcome.closed.push(format!("{name} ({error})")),
        }
    }
    Ok(())
}
