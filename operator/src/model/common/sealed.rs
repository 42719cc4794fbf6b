//! ConfigMap data with a checksum, so that a hand edit reads as damage and never as an order.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

/// A ConfigMap's data.
pub type Data = BTreeMap<String, String>;

/// The SHA-256 of `bytes`.
pub fn hash(bytes: impl AsRef<[u8]>) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

/// The first `length` hex digits of the SHA-256 of `bytes`.
pub fn digest(bytes: impl AsRef<[u8]>, length: usize) -> String {
    hash(bytes)
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .take(length)
        .flat_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

/// Wraps `content`.
pub fn seal(content: String) -> Data {
    Data::from([("checksum".into(), digest(&content, 16)), ("content".into(), content)])
}

/// The content, if it is whole.
pub fn open(data: &Data) -> Option<&str> {
    let content = data.get("content")?;
    (*data.get("checksum")? == digest(content, 16)).then_some(content)
}

/// Adds a text under another key. Its own checksum also ties it to this very content.
pub fn attach(data: &mut Data, key: &str, text: &str) {
    let value = format!("{} {text}", attachment_checksum(data, text));
    data.insert(key.into(), value);
}

/// That text, if it is there and whole.
pub fn attached<'a>(data: &'a Data, key: &str) -> Option<&'a str> {
    let (checksum, text) = data.get(key)?.split_once(' ')?;
    (checksum == attachment_checksum(data, text)).then_some(text)
}

fn attachment_checksum(data: &Data, text: &str) -> String {
    digest(format!("{} {text}", data.get("checksum").map_or("", String::as_str)), 16)
}
