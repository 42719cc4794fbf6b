//! Shows the engine each native sidecar as one of its pod's `containers`, the only ones whose named ports it reads. No I/O.
//!
//! The engine asks for Kubernetes' protobuf encoding. Two encoded messages in a row decode as one that has the lists of
//! both, so a pod's bytes stay as they are and the sidecars go after them.

use prost::Message;
use prost::bytes::Bytes;

/// What an encoded object begins with, ahead of its [`Envelope`].
const MAGIC: &[u8] = b"k8s\0";

#[derive(Message)]
struct WatchEvent {
    #[prost(string, tag = 1)]
    kind: String,
    #[prost(message, required, tag = 2)]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes = "bytes", tag = 1)]
    raw: Bytes,
}

/// Kubernetes' `runtime.Unknown`.
#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = 1)]
    type_meta: TypeMeta,
    #[prost(bytes = "bytes", tag = 2)]
    raw: Bytes,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = 1)]
    api_version: String,
    #[prost(string, tag = 2)]
    kind: String,
}

#[derive(Message)]
struct PodList {
    #[prost(bytes = "bytes", tag = 1)]
    metadata: Bytes,
    #[prost(bytes = "bytes", repeated, tag = 2)]
    items: Vec<Bytes>,
}

/// This and the next two have only the fields that matter here.
#[derive(Message)]
struct Pod {
    #[prost(message, required, tag = 2)]
    spec: PodSpec,
}

#[derive(Message)]
struct PodSpec {
    #[prost(message, repeated, tag = 2)]
    containers: Vec<Container>,
    #[prost(message, repeated, tag = 20)]
    init_containers: Vec<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(bytes = "bytes", repeated, tag = 6)]
    ports: Vec<Bytes>,
    #[prost(string, tag = 24)]
    restart_policy: String,
}

/// Adds them to one event of a watch.
pub fn add_to_event(encoded: Bytes) -> Bytes {
    let Ok(mut event) = WatchEvent::decode(encoded.clone()) else { return encoded };
    event.object.raw = add_to_object(event.object.raw);
    event.encode_to_vec().into()
}

/// Adds them to a pod or a list of pods. Anything else stays as it is.
pub fn add_to_object(encoded: Bytes) -> Bytes {
    let Some(rest) = encoded.strip_prefix(MAGIC) else { return encoded };
    let Ok(mut envelope) = Envelope::decode(encoded.slice_ref(rest)) else { return encoded };
    envelope.raw = match envelope.type_meta.kind.as_str() {
        "Pod" => add_to_pod(envelope.raw),
        "PodList" => add_to_list(envelope.raw),
        _ => return encoded,
    };
    [MAGIC, &envelope.encode_to_vec()].concat().into()
}

fn add_to_list(encoded: Bytes) -> Bytes {
    let Ok(mut list) = PodList::decode(encoded.clone()) else { return encoded };
    list.items = list.items.into_iter().map(add_to_pod).collect();
    list.encode_to_vec().into()
}

fn add_to_pod(encoded: Bytes) -> Bytes {
    let Ok(pod) = Pod::decode(encoded.clone()) else { return encoded };
    let mut sidecars = pod.spec.init_containers;
    sidecars.retain(|container| container.restart_policy == "Always" && !container.ports.is_empty());
    if sidecars.is_empty() {
        return encoded;
    }
    let more = Pod { spec: PodSpec { containers: sidecars, init_containers: Vec::new() } };
    [&encoded[..], &more.encode_to_vec()].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It has a field that [`Pod`] lacks, and ports in a container, a sidecar and a plain init container.
    fn pod() -> Bytes {
        let container =
            |port: &'static str, policy: &str| Container { ports: vec![port.into()], restart_policy: policy.into() };
        let spec = PodSpec {
            containers: vec![container("main", "")],
            init_containers: vec![container("setup", ""), container("sidecar", "Always")],
        };
        [&b"\x0a\x04name"[..], &Pod { spec }.encode_to_vec()].concat().into()
    }

    fn wrap(kind: &str, raw: Bytes) -> Bytes {
        let envelope = Envelope { type_meta: TypeMeta { api_version: "v1".into(), kind: kind.into() }, raw };
        [MAGIC, &envelope.encode_to_vec()].concat().into()
    }

    fn assert_has_sidecar(shown: Bytes) {
        assert!(shown.starts_with(&pod()));
        let containers = Pod::decode(shown).unwrap().spec.containers;
        assert_eq!(Vec::from_iter(containers.into_iter().flat_map(|it| it.ports)), ["main", "sidecar"]);
    }

    #[test]
    fn a_sidecar_is_added_in_a_watch_and_in_a_list() {
        let unwrap = |encoded: Bytes| Envelope::decode(&encoded[MAGIC.len()..]).unwrap().raw;
        let event = WatchEvent { kind: "ADDED".into(), object: RawExtension { raw: wrap("Pod", pod()) } };
        let event = WatchEvent::decode(add_to_event(event.encode_to_vec().into())).unwrap();
        assert_eq!(event.kind, "ADDED");
        assert_has_sidecar(unwrap(event.object.raw));

        let list = PodList { metadata: "version".into(), items: vec![pod(), pod()] };
        let list = PodList::decode(unwrap(add_to_object(wrap("PodList", list.encode_to_vec().into())))).unwrap();
        assert_eq!((&list.metadata[..], list.items.len()), (&b"version"[..], 2));
        list.items.into_iter().for_each(assert_has_sidecar);
    }

    #[test]
    fn anything_else_stays_as_it_is() {
        let cut = wrap("Pod", pod()).slice(..20);
        for encoded in [wrap("Namespace", pod()), wrap("Pod", "\x12\x7f".into()), cut, "{}".into(), Bytes::new()] {
            assert_eq!(add_to_object(encoded.clone()), encoded);
        }
    }
}
