//! Reads every object that may be listed, except Secrets, for what depends on a range. It keeps only the findings.
//!
//! The operator and `podnet plan` both scan here.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use futures::StreamExt;
use kube::Client;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::api::{AT_ONCE, describe, operator_may_list, status_code, stream, timed};
use crate::model::{CONFIG, Finding, Items, Map, Mentions, ObjectRef, Reason, Snapshot, some_of};
use crate::plan::{Change, Dependents};
use crate::{addons, names};

/// The most namespaces that are tried one by one, for a kind that the user may not list in all at once.
const NAMESPACE_LIMIT: usize = 50;
/// How often a list is tried that fails for another cause than a missing right.
const TRIES: u32 = 3;

/// Never read, whatever their group.
const SECRETS: [&str; 2] = ["Secret", "SealedSecret"];
/// Groups whose kinds hold no setting with an address: rights, priorities, certificates, leases and measurements.
const SKIPPED_GROUPS: &str = "rbac.authorization.k8s.io flowcontrol.apiserver.k8s.io scheduling.k8s.io node.k8s.io \
                              certificates.k8s.io coordination.k8s.io events.k8s.io apiextensions.k8s.io \
                              apiregistration.k8s.io internal.apiserver.k8s.io storagemigration.k8s.io \
                              metrics.k8s.io custom.metrics.k8s.io external.metrics.k8s.io";
/// Kinds that the snapshot's findings cover, and those that hold only history, schemas or the pods' present addresses.
const SKIPPED: [(&str, &str); 8] = [
    ("", "Pod Node Service Event ComponentStatus"),
    ("apps", "ControllerRevision"),
    ("networking.k8s.io", "NetworkPolicy ServiceCIDR IPAddress"),
    ("discovery.k8s.io", "EndpointSlice"),
    ("storage.k8s.io", "CSIDriver CSINode CSIStorageCapacity VolumeAttachment"),
    ("podnet.dev", "NetworkConfig NodeNetwork"),
    ("cilium.io", "CiliumEndpoint CiliumEndpointSlice CiliumIdentity CiliumNode"),
    ("wgpolicyk8s.io", "PolicyReport ClusterPolicyReport"),
];

/// A kind that can be listed.
struct Kind {
    group: String,
    /// The path of its group's version.
    base: String,
    name: String,
    plural: String,
    namespaced: bool,
}

/// What could not be read, by the cause.
type Unseen = BTreeMap<String, BTreeSet<String>>;

fn is_wanted(group: &str, kind: &str) -> bool {
    !SECRETS.contains(&kind)
        && !SKIPPED.iter().any(|(of, kinds)| *of == group && kinds.split(' ').any(|it| it == kind))
        && !addons::all().any(|addon| addon.objects.accounts_for(group, kind))
}

/// Whether the API server itself serves a group, which is then never away alone.
fn is_built_in(group: &str) -> bool {
    !group.contains('.') || ["networking.k8s.io", "storage.k8s.io", "admissionregistration.k8s.io"].contains(&group)
}

/// Each kind once, in the first version that has it. kube's own discovery fails as a whole if one group does not answer.
async fn kinds(client: &Client, unseen: &mut Unseen) -> kube::Result<Vec<Kind>> {
    let mut groups = timed(client.list_api_groups()).await?.groups;
    groups.retain(|group| !SKIPPED_GROUPS.split_whitespace().any(|skipped| skipped == group.name));
    let versions = groups.iter().flat_map(|it| it.preferred_version.iter().chain(&it.versions));
    let mut asked = HashSet::new();
    let versions =
        ["v1"].into_iter().chain(versions.map(|it| it.group_version.as_str())).filter(|it| asked.insert(*it));
    let answers = futures::stream::iter(versions).map(async |version| match version.split_once('/') {
        None => ("", format!("/api/{version}"), timed(client.list_core_api_resources(version)).await),
        Some((group, _)) => (group, format!("/apis/{version}"), timed(client.list_api_group_resources(version)).await),
    });
    let (mut kinds, mut seen) = (Vec::new(), HashSet::new());
    for (group, base, answer) in answers.buffered(AT_ONCE).collect::<Vec<_>>().await {
        match answer {
            Ok(list) => kinds.extend(list.resources.into_iter().filter_map(|it| {
                let is_listable = !it.name.contains('/') && it.verbs.iter().any(|verb| verb == "list");
                let is_new = is_listable && is_wanted(group, &it.kind) && seen.insert((group, it.name.clone()));
                let (group, base) = (group.into(), base.clone());
                is_new.then_some(Kind { group, base, name: it.kind, plural: it.name, namespaced: it.namespaced })
            })),
            // An addon's own API server shows only what the snapshot's findings cover.
            Err(error) if status_code(&error) == Some(404) || !is_wanted(group, "") => {}
            Err(error) if is_built_in(group) => return Err(error),
            Err(error) => drop(unseen.entry(describe(&error)).or_default().insert(format!("the kinds of {group}"))),
        }
    }
    Ok(kinds)
}

impl Kind {
    /// Its name in a rule of RBAC, as kubectl writes that.
    fn resource(&self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').to_owned()
    }
}

/// Shows one object to `found`. What a controller has made is reported as its owner, which is where to change it.
fn look(known_maps: &HashSet<String>, kind: &Kind, mut object: Value, found: &mut Dependents) {
    let meta = &object["metadata"];
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (namespace, name) = (text(&meta["namespace"]), text(&meta["name"]));
    let keyed = |name: &str| format!("{namespace}/{name}").trim_start_matches('/').to_owned();
    let owner = meta["ownerReferences"].items().find(|owner| owner["controller"] == true);
    let owner = owner.map(|owner| ObjectRef::new(text(&owner["kind"]), keyed(&text(&owner["name"]))));
    let own = ObjectRef::new(kind.name.clone(), keyed(&name));
    match (kind.group.as_str(), kind.name.as_str()) {
        ("apps", "ReplicaSet") | ("batch", "Job") if owner.is_some() => return,
        ("", "ConfigMap") if known_maps.contains(&*own.key) => return,
        ("", "ConfigMap") if meta["labels"]["app.kubernetes.io/part-of"] == "podnet" => return,
        // Only those that someone has written by hand say anything.
        ("", "Endpoints") if object["subsets"].to_string().contains("targetRef") => return,
        _ => {}
    }
    // A status says that an address is in use only where it is a load balancer's.
    let status = object["status"].take();
    object["status"] = json!({"loadBalancer": status["loadBalancer"], "addresses": status["addresses"]});
    let title = format!("{} {name}", kind.name);
    let mut mentions = Mentions::of(&title);
    mentions.value("", &object);
    let mut mentions = mentions.all();
    for mention in &mut mentions {
        // Cilium's own policies match no pod by its address.
        mention.is_gate &= kind.group != "cilium.io";
        if owner.is_some() && !mention.place.starts_with("status") {
            mention.place = format!("{} of its {own}", mention.place);
        }
    }
    found.look(&|| owner.clone().unwrap_or_else(|| own.clone()), &mentions);
}

/// One scan. It holds nothing of the snapshot, which goes on changing meanwhile.
pub struct Scanner {
    found: RefCell<Dependents>,
    /// What the last scan for this change found. It stands for the kinds that fail this time.
    earlier: Vec<Finding>,
    /// The ConfigMaps that the snapshot's findings cover.
    known_maps: HashSet<String>,
    /// Where a kind is tried that may not be listed in the whole cluster.
    namespaces: BTreeSet<String>,
    /// A kind also counts as unread if the operator may not list it.
    asks_for_operator: bool,
}

impl Scanner {
    /// The operator's.
    pub fn new(snapshot: &Snapshot, change: &Change) -> Self {
        let known = snapshot.maps.iter().filter(|(_, map)| !matches!(map, Map::Other(_)));
        Self {
            found: RefCell::new(Dependents::new(snapshot, change, &addons::running(snapshot))),
            earlier: change.scan(snapshot).map(|scan| scan.findings.clone()).unwrap_or_default(),
            known_maps: known.map(|(key, _)| key.to_owned()).collect(),
            namespaces: BTreeSet::new(),
            asks_for_operator: false,
        }
    }

    /// A user's, who may have rights in only some namespaces, or more rights than the operator.
    pub fn for_user(snapshot: &Snapshot, change: &Change, own_namespace: &str) -> Self {
        let mut namespaces = BTreeSet::from_iter(snapshot.pods.values().map(|pod| pod.template.namespace.as_str()));
        if namespaces.len() > NAMESPACE_LIMIT {
            namespaces.clear();
        }
        namespaces.extend([own_namespace, names::NAMESPACE]);
        Self {
            namespaces: namespaces.into_iter().map(String::from).collect(),
            asks_for_operator: snapshot.pods.in_namespace(names::NAMESPACE).any(|(_, pod)| pod.is(names::OPERATOR)),
            ..Self::new(snapshot, change)
        }
    }

    /// Reads every object. Fails if the API server does not answer, or fails for a built-in kind: an accepted
    /// `Unknown` must not come to stand for every ConfigMap.
    pub async fn run(self, client: &Client) -> kube::Result<Vec<Finding>> {
        let mut unseen = Unseen::new();
        let kinds = kinds(client, &mut unseen).await?;
        let reads = futures::stream::iter(&kinds).map(async |kind| (kind, self.read(client, kind).await));
        let mut read = HashSet::new();
        for (kind, result) in reads.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
            match result? {
                Some((cause, resource)) => drop(unseen.entry(cause).or_default().insert(resource)),
                None => drop(read.insert(kind.name.as_str())),
            }
        }
        let mut found = self.found.into_inner();
        if !unseen.is_empty() {
            // An outage says nothing about any one kind.
            timed(client.list_api_groups()).await?;
            let is_unread =
                |it: &Finding| it.code != Reason::Unknown && it.object != CONFIG && !read.contains(&*it.object.kind);
            self.earlier.into_iter().filter(is_unread).for_each(|finding| found.add(finding));
            found.add(unread(unseen));
        }
        Ok(found.findings())
    }

    /// Reads one kind. Returns why it could not, and what was left out.
    async fn read(&self, client: &Client, kind: &Kind) -> kube::Result<Option<(String, String)>> {
        let Err(error) = self.list(client, kind, "").await else {
            let is_hidden = self.asks_for_operator
                && timed(operator_may_list(client, &kind.group, &kind.plural)).await.is_ok_and(|allowed| !allowed);
            return Ok(is_hidden.then(|| ("the operator may not list them".into(), kind.resource())));
        };
        match status_code(&error) {
            Some(404 | 405) => return Ok(None),
            Some(403) => {}
            _ if is_built_in(&kind.group) => return Err(error),
            _ => return Ok(Some((describe(&error), kind.resource()))),
        }
        let mut allowed = Vec::new();
        if kind.namespaced {
            for namespace in self.namespaces.iter() {
                if self.list(client, kind, &format!("/namespaces/{namespace}")).await.is_ok() {
                    allowed.push(namespace);
                }
            }
        }
        let outside = if allowed.is_empty() { String::new() } else { format!(" outside {}", some_of(allowed)) };
        Ok(Some(("listing them is forbidden".into(), kind.resource() + &outside)))
    }

    async fn list(&self, client: &Client, kind: &Kind, scope: &str) -> kube::Result<()> {
        let mut each = |object: Value| {
            if object.is_object() {
                look(&self.known_maps, kind, object, &mut self.found.borrow_mut());
            }
            Ok(())
        };
        let (path, mut tries) = (format!("{}{scope}/{}", kind.base, kind.plural), 1);
        loop {
            match stream(client, &path, ListParams::default(), &mut each).await {
                Err(error) if tries < TRIES && !matches!(status_code(&error), Some(403..=405)) => tries += 1,
                result => return result,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// The one Risk for all that could not be read. The status cuts a long message short, so the fix comes first.
fn unread(unseen: Unseen) -> Finding {
    let causes = unseen.into_iter().map(|(cause, kinds)| format!("{} ({cause})", Vec::from_iter(kinds).join(", ")));
    let message = format!(
        "unknown: some kinds were not searched for either range. Grant list on them, as a ClusterRole that aggregates to \
         view does. Or fix what `podnet plan` lists, which searches with your rights, and accept this: {}",
        Vec::from_iter(causes).join("; ")
    );
    Reason::Unknown.risk(ObjectRef::fixed("APIResource", ""), message)
}

#[cfg(test)]
mod tests {
    use hyper::{Request, Response};
    use kube::client::Body;

    use super::*;
    use podnet_crds::{Network, NetworkConfigSpec};

    /// Scans a server that has ConfigMaps and Widgets, and fails for the lists whose path ends in `failing`.
    async fn scan(failing: &'static str, earlier: Vec<Finding>) -> kube::Result<Vec<Finding>> {
        let serve = move |request: Request<Body>| async move {
            let kinds = |kind: &str, name: &str| {
                let resource =
                    json!({"kind": kind, "name": name, "singularName": "", "namespaced": false, "verbs": ["list"]});
                json!({"groupVersion": "", "resources": [resource]})
            };
            let version = json!({"groupVersion": "example.com/v1", "version": "v1"});
            let (code, body) = match request.uri().path() {
                path if path.ends_with(failing) => {
                    (500, json!({"status": "Failure", "code": 500, "message": "timed out"}))
                }
                "/apis" => (200, json!({"groups": [{"name": "example.com", "versions": [version]}]})),
                "/api/v1" => (200, kinds("ConfigMap", "configmaps")),
                "/apis/example.com/v1" => (200, kinds("Widget", "widgets")),
                _ => (200, json!({"metadata": {}, "items": []})),
            };
            Response::builder().status(code).body(Body::from(body.to_string().into_bytes()))
        };
        let change = Change::new(Network::default(), Network::default(), &NetworkConfigSpec::default());
        let scanner = Scanner { earlier, ..Scanner::new(&Snapshot::default(), &change) };
        scanner.run(&Client::new(tower::service_fn(serve), "default")).await
    }

    #[tokio::test]
    async fn a_failed_list_of_a_built_in_kind_fails_the_scan() {
        assert!(scan("configmaps", Vec::new()).await.is_err());
    }

    #[tokio::test]
    async fn a_custom_kind_that_fails_is_a_risk_and_keeps_its_earlier_findings() {
        let earlier =
            ["Widget", "ConfigMap"].map(|kind| Reason::NamesOldRange.risk(ObjectRef::new(kind, "a"), "allow"));
        let found = scan("widgets", earlier.to_vec()).await.unwrap();
        assert!(found.contains(&earlier[0]) && !found.contains(&earlier[1]), "{found:?}");
        assert!(found.iter().any(|it| it.code == Reason::Unknown && it.message.contains("widgets.example.com")));
    }
}
