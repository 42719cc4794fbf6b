//! Reads a NetworkConfig from a file, in the forms that people save one.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use podnet_crds::{CONFIG_NAME, Network, NetworkConfigSpec};
use regex::Regex;
use serde_json::Value;

use crate::model::{Items, clip};

const MOST_BYTES: u64 = 4 << 20;
const API_VERSION: &str = "podnet.dev/v1alpha1";

/// The one valid spec in a file, or on standard input for `-`.
pub fn read(path: &Path) -> anyhow::Result<NetworkConfigSpec> {
    let load = || {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
        let fits = bytes.len() as u64 <= MOST_BYTES;
        ensure!(fits, "the file is larger than 4 MiB: give one that holds just the NetworkConfig");
        parse(&decode(&bytes)?)
    };
    load().with_context(|| path.display().to_string())
}

/// UTF-8, or the UTF-16 with a byte-order mark that Windows PowerShell writes.
fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed && !text.contains('\0'), "the file is not UTF-8 text: save it as UTF-8");
    // Files joined with `cat` have a mark at the start of each.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

fn parse(text: &str) -> anyhow::Result<NetworkConfigSpec> {
    let options = serde_saphyr::options! { with_snippet: false, budget: serde_saphyr::budget! { max_depth: 64 } };
    let documents: Vec<Value> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| anyhow!("not valid YAML, or nested too deeply: {error}{}", hint(text).unwrap_or_default()))?;
    let objects = documents
        .iter()
        .flat_map(|document| document["items"].as_array().map_or(std::slice::from_ref(document), Vec::as_slice));
    let specs = objects.filter_map(|object| spec_of(object).transpose()).collect::<anyhow::Result<Vec<_>>>()?;
    match specs.as_slice() {
        [] => bail!(
            "no NetworkConfig in it: give a file with `kind: NetworkConfig`, or the chart's values with networkConfig.spec"
        ),
        [spec] => typed((*spec).clone()),
        several => bail!("{} NetworkConfigs in it: a cluster has one, so remove the others", several.len()),
    }
}

/// The first trace of pasting from a web page or a chat, which the parser's own errors do not name.
fn hint(text: &str) -> Option<String> {
    text.lines().zip(1..).find_map(|(line, number)| {
        let fix = match line {
            _ if line.starts_with("```") => "remove the Markdown fence",
            _ if line.trim_start_matches(' ').starts_with('\t') => "indent with spaces, not tabs",
            _ if line.contains('\u{a0}') => "replace the no-break space with a plain one",
            _ => return None,
        };
        Some(format!("; line {number}: {fix}"))
    })
}

fn spec_of(object: &Value) -> anyhow::Result<Option<&Value>> {
    if object["kind"] != "NetworkConfig" {
        let misspelt = object["apiVersion"] == API_VERSION && object["spec"].get("podNetwork").is_some();
        ensure!(!misspelt, "kind is {}: use NetworkConfig", shown(&object["kind"]));
        return Ok(if object["kind"].is_null() { object["networkConfig"].get("spec") } else { None });
    }
    ensure!(object["apiVersion"] == API_VERSION, "apiVersion is {}: use {API_VERSION}", shown(&object["apiVersion"]));
    let name = &object["metadata"]["name"];
    ensure!(name == CONFIG_NAME, "metadata.name is {}: use {CONFIG_NAME}", shown(name));
    let mut keys = object.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(key) = keys.find(|key| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&key.as_str())) {
        bail!("unknown field {key}: check its indentation, since settings belong under spec");
    }
    object.get("spec").filter(|spec| !spec.is_null()).map(Some).context("spec is missing: add spec.podNetwork.cidrs")
}

fn shown(value: &Value) -> String {
    if value.is_null() { "missing".into() } else { clip(&value.to_string(), 64) }
}

/// The API server drops empty fields.
fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
    value.as_array_mut().into_iter().flatten().for_each(drop_nulls);
}

fn typed(mut spec: Value) -> anyhow::Result<NetworkConfigSpec> {
    drop_nulls(&mut spec);
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path| unknown.push(path.to_string().replace(".?", ""));
    let typed: Result<NetworkConfigSpec, _> =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&spec, &mut note));
    // A misspelt field would otherwise leave its default in force, and with it another plan.
    if let Some(field) = unknown.first() {
        bail!(
            "unknown field spec.{field}: check its spelling and indentation against `kubectl explain networkconfig.spec`"
        );
    }
    let typed = typed.map_err(|error| {
        let cause = error.inner().to_string();
        let cause = match cause.strip_suffix("u32").or(cause.strip_suffix("u8")) {
            Some(start) => format!("{start}an unquoted whole number within its bounds"),
            None if cause.ends_with("expected a string") => format!("{cause}: write it as one text, in quotes"),
            None => cause,
        };
        anyhow!("{}: {cause}", format!("spec.{}", error.path()).trim_end_matches('.'))
    })?;
    Network::from_spec(&typed)?;
    let [definition, _] = podnet_crds::definitions();
    conform(&spec, &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"], "spec")?;
    Ok(typed)
}

/// Refuses what the CRD's bounds and patterns refuse. Types, and the rules on ranges, have been checked already.
fn conform(value: &Value, schema: &Value, path: &str) -> anyhow::Result<()> {
    let at_most = |keyword: &str, size: usize, unit: &str| match schema[keyword].as_u64() {
        Some(most) if size as u64 > most => Err(anyhow!("{path}: it has {size} {unit}: use at most {most}")),
        _ => Ok(()),
    };
    match value {
        Value::Object(fields) => {
            at_most("maxProperties", fields.len(), "entries")?;
            for (key, field) in fields {
                let schema = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                conform(field, schema, &format!("{path}.{key}"))?;
            }
        }
        Value::Array(items) => {
            at_most("maxItems", items.len(), "items")?;
            for (index, item) in items.iter().enumerate() {
                conform(item, &schema["items"], &format!("{path}[{index}]"))?;
            }
        }
        Value::String(text) => {
            at_most("maxLength", text.chars().count(), "characters")?;
            if let Some(pattern) = schema["pattern"].as_str() {
                let meaning = schema["description"].as_str().map(|text| format!(" ({text})")).unwrap_or_default();
                let shown = clip(text, 64);
                ensure!(Regex::new(pattern)?.is_match(text), "{path}: {shown:?} must match {pattern}{meaning}");
            }
        }
        Value::Number(number) => {
            if let Some(least) = schema["minimum"].as_f64() {
                ensure!(number.as_f64() >= Some(least), "{path}: {number} is too small: use at least {least}");
            }
            if let Some(most) = schema["maximum"].as_f64() {
                ensure!(number.as_f64() <= Some(most), "{path}: {number} is too large: use at most {most}");
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
    for rule in schema["x-kubernetes-validations"].items() {
        let [rule, fix] = ["rule", "message"].map(|key| rule[key].as_str().unwrap_or_default());
        ensure!(amount_obeys(value, rule) != Some(false), "{path}: {} is not allowed: {fix}", shown(value));
    }
    Ok(())
}

/// Applies the CEL rule of a count or percentage, with the bounds that it states. `None` for any other rule.
fn amount_obeys(value: &Value, rule: &str) -> Option<bool> {
    let (least, rest) = rule.strip_prefix("type(self) == int ? self >= ")?.split_once(" && self <= ")?;
    let (most, pattern) = rest.strip_suffix("')")?.split_once(" : self.matches('")?;
    Some(match value.as_str() {
        Some(text) => Regex::new(pattern).ok()?.is_match(text),
        None => (least.parse().ok()?..=most.parse().ok()?).contains(&value.as_i64()?),
    })
}
