//! Reads a pod spec that someone else wrote: what a container runs, and where its files come from.

use std::path::Path;

use serde_json::Value;

use crate::model::Items;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A container's command and arguments, word by word, with its plain variables filled in.
pub fn command_words(container: &Value) -> Vec<String> {
    let plain = || container["env"].items().filter(|variable| variable["value"].is_string());
    let fill = |word: &str| {
        plain().fold(word.to_owned(), |word, it| word.replace(&format!("$({})", text(&it["name"])), text(&it["value"])))
    };
    // Some distributions wrap the command in `sh -c`.
    let lines = container["command"].items().chain(container["args"].items());
    lines.flat_map(|line| text(line).split_whitespace()).map(fill).collect()
}

/// The plain value of a container's variable.
pub fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    container["env"].named(name)?["value"].as_str()
}

/// Whether an image is of this program. Mirrors keep the end of the name, and may flatten its path with dashes.
pub fn is_image_of(image: &str, program: &str) -> bool {
    let image = image.split('@').next().unwrap_or(image);
    let name = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name);
    let name = ["-amd64", "-arm64"].iter().fold(name, |name, suffix| name.trim_end_matches(suffix));
    let mut letters = name.bytes().rev().map(|letter| if letter == b'/' { b'-' } else { letter });
    program.bytes().rev().all(|letter| letters.next() == Some(letter)) && letters.next().is_none_or(|it| it == b'-')
}

/// Whether a container's image, command or name is one of these.
pub fn runs(container: &Value, signs: &[&str]) -> bool {
    let command = text(&container["command"][0]).rsplit('/').next().unwrap_or_default();
    let is =
        |sign: &&str| container["name"] == *sign || command == *sign || is_image_of(text(&container["image"]), sign);
    signs.iter().any(is)
}

/// The volume that a container's `path` is in, and the path inside that volume.
pub fn mounted<'a>(pod: &'a Value, container: &Value, path: &str) -> Option<(&'a Value, String)> {
    let inside = |mount: &Value| Path::new(path).strip_prefix(mount["mountPath"].as_str()?).ok();
    let mounts = container["volumeMounts"].items().filter_map(|mount| Some((mount, inside(mount)?.to_str()?)));
    let (mount, rest) = mounts.min_by_key(|(_, rest)| rest.len())?;
    let inner = format!("{}/{rest}", text(&mount["subPath"]));
    Some((pod["volumes"].named(text(&mount["name"]))?, inner.trim_matches('/').into()))
}

/// Where a container's `path` is on the host.
pub fn on_host(pod: &Value, container: &Value, path: &str) -> Option<String> {
    let (volume, inner) = mounted(pod, container, path)?;
    let root = volume["hostPath"]["path"].as_str()?.trim_end_matches('/');
    Some(format!("{root}/{inner}").trim_end_matches('/').into())
}

/// The name of the ConfigMap that a container's file comes from, and its key there.
pub fn config_file(pod: &Value, container: &Value, path: &str) -> Option<(String, String)> {
    let (volume, inner) = mounted(pod, container, path)?;
    let projected = volume["projected"]["sources"].items().map(|source| &source["configMap"]);
    [&volume["configMap"]].into_iter().chain(projected).find_map(|map| {
        let key = if map["items"].is_array() {
            text(&map["items"].items().find(|item| item["path"] == *inner)?["key"])
        } else {
            &inner
        };
        Some((map["name"].as_str()?.into(), key.into()))
    })
}
