//! The node selectors that split the nodes between two pools.
//!
//! One label decides, so a node changes pools in one write. The pool's own selector stays inside the new one, so it
//! comes back without being stored anywhere.

use crate::names::POOL_LABEL;

const ALL: &str = "all()";

/// Whether a selector is one of podnet's.
pub fn is_split(selector: &str) -> bool {
    selector.contains(POOL_LABEL)
}

/// The selector as it was before podnet changed it.
pub fn original(selector: &str) -> &str {
    let rest = selector.rsplit_once(POOL_LABEL).map(|(rest, _)| rest.trim_end().trim_end_matches("&&").trim());
    let own = rest.map_or(selector, |rest| rest.strip_prefix('(').and_then(|it| it.strip_suffix(')')).unwrap_or(rest));
    if own.trim().is_empty() { ALL } else { own }
}

/// Whether it selected every node before podnet changed it.
pub fn selects_all(selector: &str) -> bool {
    same(original(selector), ALL)
}

/// Those of its nodes that have, or have not, `moved` in a plan.
pub fn split(selector: &str, plan: &str, moved: bool) -> String {
    let test = format!("{POOL_LABEL} {} '{plan}'", if moved { "==" } else { "!=" });
    if selects_all(selector) { test } else { format!("({}) && {test}", original(selector)) }
}

/// Whether two selectors differ only as a person might type them.
pub fn same(a: &str, b: &str) -> bool {
    let plain = |text: &str| if text.trim().is_empty() { ALL.into() } else { text.replace(' ', "").replace('"', "'") };
    plain(a) == plain(b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_comes_back_as_it_was() {
        assert_eq!(split("", "m-1", true), "podnet.dev/pool == 'm-1'");
        assert_eq!(split("a == 'x' || has(b)", "m-1", false), "(a == 'x' || has(b)) && podnet.dev/pool != 'm-1'");
        for selector in ["all()", "!all()", "has(a)", "(has(a)) || (has(b))", "(a == \"x\")", "a in {'(', '&&'}"] {
            assert_eq!(original(&split(&split(selector, "m-1", true), "m-2", false)), selector);
        }
    }
}
