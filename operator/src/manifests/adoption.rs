//! Takes an install's DaemonSet apart, so that each field is read by its addon, carried over, or named in a refusal.
//!
//! The addon claims the containers that it knows, and removes the fields that it has read. What is left is carried only
//! if it is listed here, so a field that a later Kubernetes adds refuses.

use serde_json::{Map, Value};

use super::append;
use crate::model::{BIN_DIR, CONF_DIR, Carried, HostDaemonSet, Items, Labels, Owner, digest, on_host};
use crate::names;

/// Fields of a DaemonSet's spec that `spec.rollout` stands for.
const ROLLOUT: [&str; 5] = ["selector", "template", "updateStrategy", "minReadySeconds", "revisionHistoryLimit"];
/// Fields of a pod spec that podnet's own pod has an answer to. Placement is compared with the spec.
const POD_REPLACED: &str = "containers initContainers volumes hostNetwork restartPolicy serviceAccount \
                            serviceAccountName automountServiceAccountToken enableServiceLinks imagePullSecrets \
                            terminationGracePeriodSeconds nodeSelector affinity tolerations";
const POD_CARRIED: &str = "priorityClassName dnsPolicy dnsConfig hostAliases hostPID hostIPC securityContext \
                           schedulerName runtimeClassName";
/// Fields of a container that its addon reads, or that only say where its last words go.
const READ: &str = "name image command args env resources volumeMounts terminationMessagePath terminationMessagePolicy";
const CARRIED: [&str; 3] = ["securityContext", "imagePullPolicy", "ports"];
/// The values that the API server fills in.
const DEFAULTS: [(&str, &str); 3] =
    [("dnsPolicy", "ClusterFirst"), ("schedulerName", "default-scheduler"), ("imagePullPolicy", "IfNotPresent")];

/// A path that podnet's container has too, and what it must be on the host, if podnet needs it to be anything.
pub type OwnMount = (&'static str, Option<&'static str>);

/// An install that is being read. Errors end the sentence "It cannot be adopted, since".
pub struct Adoption<'a> {
    namespace: &'a str,
    set: &'a HostDaemonSet,
    unclaimed: Vec<&'a Value>,
    carried: Carried,
}

fn is_among(words: &str, field: &str) -> bool {
    words.split_whitespace().any(|word| word == field)
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        _ => value.is_null(),
    }
}

/// The fields that say something.
fn fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = object.as_object().into_iter().flatten().map(|(field, value)| (field.as_str(), value));
    all.filter(|(field, value)| {
        !is_blank(value)
            && **value != false
            && !DEFAULTS.iter().any(|(name, default)| name == field && *value == default)
    })
}

fn name(object: &Value) -> &str {
    object["name"].as_str().unwrap_or_default()
}

fn unknown(holder: &str, field: &str) -> String {
    format!("{holder} has {field}, which podnet cannot carry over: remove that")
}

/// The supervisor runs as root, and writes to the host.
fn check_rights(holder: &str, context: &Value) -> Result<(), String> {
    let limits = ["runAsNonRoot", "runAsUser", "readOnlyRootFilesystem"];
    let limit = fields(context).find(|(field, value)| limits.contains(field) && **value != 0);
    limit.map_or(Ok(()), |(field, _)| Err(unknown(holder, &format!("securityContext.{field}"))))
}

impl<'a> Adoption<'a> {
    /// Begins with the DaemonSet that has this key.
    pub fn new(key: &'a str, set: &'a HostDaemonSet) -> Self {
        let unclaimed = set.pod()["initContainers"].items().chain(set.pod()["containers"].items()).collect();
        Self { namespace: key.split('/').next().unwrap_or_default(), set, unclaimed, carried: Carried::default() }
    }

    /// Notes the hosts' CNI directories, from the containers that see them at these paths.
    pub fn directories(&mut self, bin_dir: &str, conf_dir: &str) {
        let find = |path: &str| self.unclaimed.iter().find_map(|container| on_host(self.set.pod(), container, path));
        let (bin_dir, conf_dir) = (find(bin_dir), find(conf_dir));
        self.carried.bin_dir = bin_dir.filter(|it| it != BIN_DIR);
        self.carried.conf_dir = conf_dir.filter(|it| it != CONF_DIR);
    }

    /// Claims a container that becomes podnet's container `target`.
    pub fn carry(&mut self, container: &Value, target: &str, own: &[OwnMount]) -> Result<(), String> {
        let (holder, mut kept) = (format!("its container {}", name(container)), Map::new());
        check_rights(&holder, &container["securityContext"])?;
        for (field, value) in fields(container).filter(|(field, _)| !is_among(READ, field)) {
            if !CARRIED.contains(&field) {
                return Err(unknown(&holder, field));
            }
            kept.insert(field.into(), value.clone());
        }
        for variable in container["env"].items() {
            let mut sources = ["secretKeyRef", "configMapKeyRef"].iter().map(|kind| &variable["valueFrom"][kind]);
            if let Some(source) = sources.find(|source| source.is_object()) {
                self.check_reach(&format!("the variable {} of {holder}", name(variable)), name(source))?;
            }
        }
        let mounts = self.other_mounts(container, own)?.into_iter().map(|mount| self.carry_mount(mount));
        let mounts = mounts.collect::<Result<Vec<Value>, String>>()?;
        kept.extend((!mounts.is_empty()).then(|| ("volumeMounts".into(), mounts.into())));
        self.carried.containers.extend((!kept.is_empty()).then(|| (target.into(), kept)));
        Ok(())
    }

    /// Claims an init container whose work the supervisor does, with the variables of the container `main`.
    pub fn replace(&mut self, container: &Value, main: &Value, own: &[OwnMount]) -> Result<(), String> {
        let holder = format!("its init container {}", name(container));
        let field = fields(container).map(|(field, _)| field).find(|it| !is_among(READ, it) && !CARRIED.contains(it));
        let is_lost = |variable: &&Value| !main["env"].items().any(|other| other == *variable);
        let variable = container["env"].items().find(is_lost).map(|it| format!("the variable {}", name(it)));
        let mount = self.other_mounts(container, own)?.first().map(|mount| format!("the volume {}", name(mount)));
        field.map(String::from).or(variable).or(mount).map_or(Ok(()), |field| Err(unknown(&holder, &field)))
    }

    /// Takes a container off the list, and returns its mounts that are not `own`.
    fn other_mounts<'c>(&mut self, container: &'c Value, own: &[OwnMount]) -> Result<Vec<&'c Value>, String> {
        self.unclaimed.retain(|other| other["name"] != container["name"]);
        let mut others = Vec::new();
        for mount in container["volumeMounts"].items() {
            let path = mount["mountPath"].as_str().unwrap_or_default().trim_end_matches('/');
            let found = on_host(self.set.pod(), container, path);
            match own.iter().find(|(own, _)| *own == path) {
                Some((_, Some(needed))) if found.as_deref() != Some(needed) => {
                    return Err(format!("its volume {} is not the host's {needed}: move it there", name(mount)));
                }
                Some(_) => {}
                None => others.push(mount),
            }
        }
        Ok(others)
    }

    fn carry_mount(&mut self, mount: &Value) -> Result<Value, String> {
        let (holder, mut mount) = (format!("its volume {}", name(mount)), mount.clone());
        let mut volume = self.set.pod()["volumes"].named(name(&mount)).cloned().unwrap_or_default();
        for (kind, source) in volume.as_object().into_iter().flatten() {
            match kind.as_str() {
                "name" | "hostPath" | "emptyDir" | "downwardAPI" => {}
                "configMap" => self.check_reach(&holder, name(source))?,
                "secret" => self.check_reach(&holder, source["secretName"].as_str().unwrap_or_default())?,
                _ => return Err(unknown(&holder, kind)),
            }
        }
        // No volume of podnet's own has such a name.
        let own = format!("kept-{:.48}-{}", name(&mount), digest(name(&mount), 4));
        (mount["name"], volume["name"]) = (own.clone().into(), own.into());
        if !self.carried.volumes.contains(&volume) {
            self.carried.volumes.push(volume);
        }
        Ok(mount)
    }

    /// podnet's pods can use only the ConfigMaps and Secrets of their own namespace.
    fn check_reach(&self, holder: &str, object: &str) -> Result<(), String> {
        let (theirs, ours) = (self.namespace, names::NAMESPACE);
        let fix = format!("remove that, or move the install to {ours}");
        (theirs == ours)
            .then_some(())
            .ok_or(format!("{holder} reads {theirs}/{object}, and podnet runs in {ours}: {fix}"))
    }

    /// Notes that podnet's DaemonSet will have this one's name, and so must keep its selector unless that is `usual`.
    pub fn in_place(&mut self, usual: Value) {
        self.carried.selector = Some(self.set.spec["selector"].clone()).filter(|it| it.is_object() && *it != usual);
    }

    /// What is to be carried over, once nothing is left that podnet does not understand.
    pub fn finish(mut self) -> Result<Carried, String> {
        let (spec, pod) = (&self.set.spec, self.set.pod());
        if let Some(other) = self.unclaimed.first() {
            return Err(format!("podnet would drop its container {}: remove that, or run it by itself", name(other)));
        }
        if let Some(Owner { kind, name }) = &self.set.owner {
            return Err(format!("{kind} {name} owns it, and would put it back: delete that with --cascade=orphan"));
        }
        if let Some((field, _)) = fields(spec).find(|(field, _)| !ROLLOUT.contains(field)) {
            return Err(unknown("its spec", field));
        }
        check_rights("its pod", &pod["securityContext"])?;
        for (field, value) in fields(pod).filter(|(field, _)| !is_among(POD_REPLACED, field)) {
            if !is_among(POD_CARRIED, field) {
                return Err(unknown("its pod", field));
            }
            self.carried.pod.insert(field.into(), value.clone());
        }
        let [labels, annotations] = ["labels", "annotations"].map(|field| {
            serde_json::from_value::<Labels>(spec["template"]["metadata"][field].clone()).unwrap_or_default()
        });
        if let Some(key) = annotations.keys().find(|key| key.starts_with("container.")) {
            return Err(unknown("its pod", &format!("the annotation {key}")));
        }
        // The labels that it selects by are what makes a pod its own.
        let stays = |key: &String| self.carried.selector.is_some() || spec["selector"]["matchLabels"][key].is_null();
        Ok(Carried { labels: labels.into_iter().filter(|(key, _)| stays(key)).collect(), annotations, ..self.carried })
    }
}

/// Gives the pod spec that podnet has rendered what an adopted install had.
pub fn carry_over(carried: &Carried, pod: &mut Value) {
    for container in pod["containers"].as_array_mut().into_iter().flatten() {
        for (field, value) in carried.containers.get(name(container)).into_iter().flatten() {
            match field.as_str() {
                "volumeMounts" => append(&mut container[field], value.items().as_slice()),
                // What the supervisor needs stays.
                "securityContext" => {
                    for (right, value) in value.as_object().into_iter().flatten() {
                        if container[field][right] != true {
                            container[field][right] = value.clone();
                        }
                    }
                }
                _ => container[field] = value.clone(),
            }
        }
    }
    append(&mut pod["volumes"], &carried.volumes);
    carried.pod.iter().for_each(|(field, value)| pod[field] = value.clone());
}
