//! Works out how a chain has to change. No I/O.

use ipnet::IpNet;
use podnet_crds::cidr::Family;

/// How each of podnet's rules is known, whatever has saved and restored it.
const COMMENT: &str = "podnet accepts ";

/// One of podnet's rules.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accept {
    pub range: IpNet,
    pub is_source: bool,
}

impl Accept {
    /// The comment that it is known by.
    pub fn comment(&self) -> String {
        format!("{COMMENT}{} {}", if self.is_source { "from" } else { "to" }, self.range)
    }

    /// The rules for the ranges of one family, or of both.
    pub fn all(ranges: &[IpNet], family: Option<Family>) -> Vec<Self> {
        let ranges = ranges.iter().filter(|range| family.is_none_or(|family| family == Family::of_range(**range)));
        ranges.flat_map(|range| [true, false].map(|is_source| Self { range: *range, is_source })).collect()
    }
}

/// A rule of someone else's chain.
#[derive(Clone, Debug, PartialEq)]
pub enum ForeignRule {
    /// podnet's, with its comment.
    Own(String),
    /// It drops or rejects whatever reaches it.
    CatchAll,
    /// It only accepts, marks or logs.
    Harmless,
    Other,
}

impl ForeignRule {
    /// podnet's rule, if `text` has its comment.
    pub fn own(text: &str) -> Option<Self> {
        let comment = &text[text.find(COMMENT)?..];
        Some(Self::Own(comment.split(['"', '\0']).next()?.into()))
    }
}

/// How to mend a chain: remove the rules at some places, and add all the wanted ones.
#[derive(Debug, PartialEq)]
pub struct Edit {
    pub remove: Vec<usize>,
    /// The place of the rule that they go before. Without one, they go at the end.
    pub before: Option<usize>,
}

/// `None` for a chain that is in order, or that forwards everything and has never needed podnet's rules.
pub fn plan(policy_drops: bool, rules: &[ForeignRule], wanted: &[Accept]) -> Option<Edit> {
    let before = rules.iter().position(|rule| *rule == ForeignRule::CatchAll);
    let remove: Vec<usize> = (0..rules.len()).filter(|index| matches!(rules[*index], ForeignRule::Own(_))).collect();
    let wanted: Vec<ForeignRule> = wanted.iter().map(|accept| ForeignRule::Own(accept.comment())).collect();
    let is_open = !policy_drops && before.is_none() && remove.is_empty();
    // A policy engine may keep such rules of its own last, and would move them back each time.
    let reached = &rules[..before.unwrap_or(rules.len())];
    let end = reached.iter().rposition(|rule| *rule != ForeignRule::Harmless).map_or(0, |last| last + 1);
    let is_in_order = remove.len() == wanted.len() && reached[..end].ends_with(&wanted);
    (!is_open && !is_in_order).then_some(Edit { remove, before })
}

/// What one look at the chains came to.
#[derive(Default)]
pub struct ChainReport {
    pub mended: Vec<String>,
    /// The chains that would not take the rules, each with the reason.
    pub closed: Vec<String>,
}

#[cfg(test)]
mod tests {
    use podnet_crds::cidr;

    use super::ForeignRule::{CatchAll, Harmless, Other};
    use super::*;

    #[test]
    fn the_rules_go_after_every_other_and_only_where_something_drops_by_default() {
        let wanted = Accept::all(&cidr::split("10.244.0.0/16,fd00::/56"), Some(Family::V4));
        let [from, to] =
            [0, 1].map(|index| ForeignRule::own(&format!("--comment \"{}\" -j", wanted[index].comment())).unwrap());
        let stale = ForeignRule::Own("podnet accepts from 10.9.0.0/16".into());
        for (policy_drops, rules, edit) in [
            (false, vec![Other], None),
            (true, vec![Other], Some((vec![], None))),
            (true, vec![Other, from.clone(), to.clone()], None),
            (true, vec![from.clone(), to.clone(), Harmless, Harmless], None),
            (true, vec![from.clone(), to.clone(), Other, Harmless], Some((vec![0, 1], None))),
            (true, vec![from.clone(), to.clone(), Other], Some((vec![0, 1], None))),
            (false, vec![Other, CatchAll, Other], Some((vec![], Some(1)))),
            (false, vec![from.clone(), to.clone(), CatchAll, Other], None),
            (false, vec![CatchAll, from.clone(), to.clone()], Some((vec![1, 2], Some(0)))),
            (false, vec![stale, from.clone(), to.clone()], Some((vec![0, 1, 2], None))),
        ] {
            let edit = edit.map(|(remove, before)| Edit { remove, before });
            assert_eq!(plan(policy_drops, &rules, &wanted), edit, "{rules:?}");
        }
        assert_eq!(plan(true, &[Other], &[]), None);
        assert_eq!(plan(true, &[from, Other], &[]), Some(Edit { remove: vec![0], before: None }));
    }
}
