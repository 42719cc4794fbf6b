//! Reads addresses and ranges out of a line of text, in the forms in which people write them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::{IpNet, Ipv4Subnets, ipv4_mask_to_prefix};
use regex::Regex;

/// What a piece of text comes to.
#[derive(Clone, Debug, PartialEq)]
pub enum Written {
    /// A single address is a range of one.
    Range(IpNet),
    /// One that could as well be a version, such as `10.244` or `10.*`.
    Doubtful(IpNet),
    /// It has the form of a range, and is none.
    Unreadable(String),
}

/// The start of an IPv4 address, whose dots may be escaped for a regular expression, or anything like an IPv6 one.
static START: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let ipv6 = r"[0-9a-fA-F]{4}(?::[0-9a-fA-F]{0,4}){2,7}(?:/[0-9]+)?|::/0";
    Regex::new(&format!(r"{ipv6}|[0-9]+(?:\\{{0,2}}\.[0-9]+)+|[0-9]+\.[*%]")).ok()
});

/// Whether a text may have an address at all. It is much faster than reading it.
pub fn may_have_address(text: &str) -> bool {
    START.as_ref().is_some_and(|start| start.is_match(text))
}

/// Everything that a line has. Zero-padded octets are decimal, as Kubernetes reads them.
pub fn written(line: &str) -> Vec<Written> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(start) = START.as_ref().and_then(|start| start.find_at(line, at)) {
        let (before, text, mut rest) = (&line[..start.start()], start.as_str(), &line[start.end()..]);
        let is_inside_word = before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '.');
        if !is_inside_word || before.ends_with("\\n") || before.ends_with("\\t") {
            if text.contains(':') {
                found.extend(ipv6(text, rest));
            } else {
                found.extend(ipv4(text, &mut rest, before.ends_with("//")));
            }
        }
        at = line.len() - rest.len();
    }
    found
}

/// A range as the API server stores one, which may have zero-padded octets.
pub fn stored_range(text: &str) -> Option<IpNet> {
    let padded = || match written(text).as_slice() {
        [Written::Range(range)] if text.contains('/') => Some(*range),
        _ => None,
    };
    text.trim().parse::<IpNet>().ok().map(|range| range.trunc()).or_else(padded)
}

fn octets(text: &str) -> Option<Vec<u8>> {
    text.split('.').map(|octet| octet.trim_end_matches('\\').parse().ok()).collect()
}

fn address(text: &str) -> Option<Ipv4Addr> {
    <[u8; 4]>::try_from(octets(text)?).ok().map(Ipv4Addr::from)
}

/// The digits and dots at the start of a text, and what follows.
fn number(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    text.split_at(text[..end].trim_end_matches('.').len())
}

/// The prefix length of a netmask, or of its inverse as routers write it.
fn mask_length(text: &str) -> Option<u8> {
    let mask = address(text)?;
    ipv4_mask_to_prefix(mask).or_else(|_| ipv4_mask_to_prefix(!mask)).ok()
}

/// Reads what begins with `start`, and takes from `rest` what belongs to it.
fn ipv4(start: &str, rest: &mut &str, is_url: bool) -> Vec<Written> {
    let digits = start.trim_end_matches(['.', '*', '%']);
    let (count, known) = (digits.split('.').count(), octets(digits));
    let first = known.and_then(|known| <[u8; 4]>::try_from([known, vec![0; 4]].concat().get(..4)?).ok());
    let range = |length: u8| Some(IpNet::new(Ipv4Addr::from(first?).into(), length).ok()?.trunc());
    if count > 4 || rest.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return Vec::new();
    }
    if let Some((length, after)) = rest.strip_prefix('/').map(number).filter(|it| !it.0.is_empty() && !is_url) {
        *rest = after;
        return match length.parse().ok().or_else(|| mask_length(length)).and_then(range) {
            Some(read) if usize::from(read.prefix_len()) <= count * 8 => vec![Written::Range(read)],
            _ if count == 4 => vec![Written::Unreadable(format!("{start}/{length}"))],
            _ => Vec::new(),
        };
    }
    if count < 4 {
        let open = rest.trim_start_matches('\\').strip_prefix('.');
        let is_open = open.is_some_and(|after| !after.starts_with(|c: char| c.is_alphabetic() && !"xX".contains(c)));
        let kind = if is_open || count == 1 && rest.starts_with('.') { Written::Range } else { Written::Doubtful };
        return Vec::from_iter(range(count as u8 * 8).map(kind));
    }
    let spaced = ["netmask", "mask"].iter().fold(rest.trim_start(), |text, word| text.trim_start_matches(word));
    let (mask, after) = number(spaced.trim_start());
    if let Some(length) = mask_length(mask).filter(|length| (1..32).contains(length) && mask.contains("255")) {
        *rest = after;
        return Vec::from_iter(range(length).map(Written::Range));
    }
    let (last, after) = rest.trim_start().strip_prefix('-').map_or(("", *rest), |it| number(it.trim_start()));
    if let Some((first, last)) = address(digits).zip(address(last)).filter(|(first, last)| first < last) {
        *rest = after;
        return Ipv4Subnets::new(first, last, 0).map(|part| Written::Range(part.into())).collect();
    }
    Vec::from_iter(range(32).map(Written::Range))
}

/// The range that leading groups stand for before a wildcard, as in `fd00:10:*`.
fn ipv6_wildcard(text: &str, rest: &str) -> Option<IpNet> {
    if !rest.starts_with(['*', '%']) {
        return None;
    }
    let groups = text.strip_suffix(':')?.trim_end_matches(':');
    let first = format!("{groups}::").parse::<Ipv6Addr>().ok()?;
    IpNet::new(first.into(), u8::try_from(groups.split(':').count() * 16).ok()?).ok()
}

fn ipv6(text: &str, rest: &str) -> Option<Written> {
    let read =
        ipv6_wildcard(text, rest).or(text.parse::<IpNet>().ok()).or(text.parse::<IpAddr>().ok().map(IpNet::from));
    match read {
        Some(range) => Some(Written::Range(range.trunc())),
        None if text.contains("::") && text.contains('/') => Some(Written::Unreadable(text.into())),
        None => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> String {
        let word = |it| match it {
            Written::Range(range) => range.to_string(),
            Written::Doubtful(range) => format!("{range}?"),
            Written::Unreadable(text) => format!("!{text}"),
        };
        Vec::from_iter(written(line).into_iter().map(word)).join(" ")
    }

    #[test]
    fn one_range_in_every_form() {
        for line in [
            "NO_PROXY=.svc,10.244.0.0/16",
            "cidr:10.244.3.4/16.",
            "010.244.000.000/16",
            "10.244.0.0/255.255.0.0",
            "host all all 10.244.0.0    255.255.0.0 md5",
            "route 10.244.0.0 netmask 255.255.0.0",
            "permit ip 10.244.0.0 0.0.255.255",
            "'shop'@'10.244.%'",
            "10.244.*.*",
            "10.244.x.x",
            "ALL: 10.244.",
            "10.244/16",
            r"^10\.244\.\d+\.\d+$",
            r#""10\\.244\\..*""#,
            r"allow\n10.244.0.0/16",
            "10.244.0.0-10.244.255.255",
        ] {
            assert_eq!(read(line), "10.244.0.0/16", "{line}");
        }
    }

    #[test]
    fn addresses_doubts_and_what_is_neither() {
        for (line, expected) in [
            ("http://10.1.2.3/16 10.1.2.4:53 10.1.2.5 10.1.2.6", "10.1.2.3/32 10.1.2.4/32 10.1.2.5/32 10.1.2.6/32"),
            (r#"{"a":"fd00:1::/48"} [fd00::5]:53 ::/0 fd00:10:244:*"#, "fd00:1::/48 fd00::5/128 ::/0 fd00:10:244::/48"),
            ("Require ip 10.244, 10.* 10.*.*.*", "10.244.0.0/16? 10.0.0.0/8? 10.0.0.0/8"),
            ("10.244.0.0/33 10.244.0.300/16 fd00::/200", "!10.244.0.0/33 !10.244.0.300/16 !fd00::/200"),
            ("10.244.0.0/255.0.255.0", "!10.244.0.0/255.0.255.0"),
            ("v10.244.0.1 1.3.6.1.4.1 10.244.0.1a 12:30:45 00:1a:2b:3c:4d:5e 10.0.19041.1 1.5/2000", ""),
        ] {
            assert_eq!(read(line), expected, "{line}");
        }
    }

    #[test]
    fn no_text_makes_it_panic_or_lose_a_range_that_follows() {
        let pieces = ["10", "244", "0", "999", ".", ".", "/", "-", " ", "*", ":", "::", "fd00", "\\", "é", "mask", "x"];
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let noise: String = (0..random.usize(..24)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(read(&format!("{noise},192.0.2.0/24")).ends_with("192.0.2.0/24"), "{noise}");
        }
    }
}
