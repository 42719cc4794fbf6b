//! The CustomResourceDefinitions, generated from the types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{CONFIG_NAME, NetworkConfig, NodeNetwork};

/// The annotation on each CRD that holds its [`SCHEMA_REVISION`].
pub const SCHEMA_REVISION_ANNOTATION: &str = "podnet.dev/schema-revision";

/// Raised with each released change to the CRDs. An operator leaves a CRD with a higher one alone.
pub const SCHEMA_REVISION: u32 = 8;

fn column(name: &str, kind: &str, path: &str, priority: u8) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path, "priority": priority})
}

fn definition<K: CustomResourceExt>(mut columns: Vec<Value>) -> Value {
    let mut crd = json!(K::crd());
    crd["metadata"]["annotations"] = json!({SCHEMA_REVISION_ANNOTATION: SCHEMA_REVISION.to_string()});
    columns.push(column("Age", "date", ".metadata.creationTimestamp", 0));
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = columns.into();
    tidy(&mut crd);
    crd
}

/// Drops what the API server would drop or warn about, so that GitOps tools see no drift.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, value| match key.as_str() {
                "format" => !value.as_str().is_some_and(|format| format.starts_with("uint")),
                "shortNames" => *value != json!([]),
                "priority" => *value != json!(0),
                _ => true,
            });
            fields.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0) {
                *value = json!(whole as i64);
            }
        }
        _ => {}
    }
}

/// Both CRDs, as the API server takes them.
pub fn definitions() -> [Value; 2] {
    let ready = |field: &str| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    let mut config = definition::<NetworkConfig>(vec![
        column("Ready", "string", &ready("status"), 0),
        column("Reason", "string", &ready("reason"), 0),
        column("Ranges", "string", ".status.applied.cidrs", 0),
        column("Addon", "string", ".status.applied.addon", 0),
        column("Nodes", "integer", ".status.nodes.total", 0),
        column("Nodes-Ready", "integer", ".status.nodes.ready", 0),
        column("Migration", "string", ".status.migration.phase", 0),
        column("MTU", "integer", ".status.mtu", 1),
        column("Plan", "string", ".status.migration.plan", 1),
        column("Message", "string", &ready("message"), 1),
    ]);
    let schema = &mut config["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    // kstatus takes an object without a status for healthy.
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    schema["x-kubernetes-validations"] = json!([{
        "rule": format!("self.metadata.name == '{CONFIG_NAME}'"),
        "message": format!("a cluster has one pod network: set metadata.name to {CONFIG_NAME}"),
    }]);
    let node = definition::<NodeNetwork>(vec![
        column("Active", "string", ".spec.subnets[?(@.state==\"Active\")].cidr", 0),
        column("Staged", "string", ".spec.subnets[?(@.state==\"Staged\")].cidr", 0),
        column("Draining", "string", ".spec.subnets[?(@.state==\"Draining\")].cidr", 0),
        column("Ready", "boolean", ".status.ready", 0),
        column("Reason", "string", ".status.reason", 0),
        column("Unreached", "string", ".status.paths.faults[*].peer", 0),
        column("MTU", "integer", ".status.mtu", 1),
    ]);
    [config, node]
}

/// One YAML document, with its leading `---`.
pub fn to_yaml(object: &Value) -> Result<String, serde_saphyr::ser::Error> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(format!("---\n{}", serde_saphyr::to_string_with_options(object, options)?))
}
