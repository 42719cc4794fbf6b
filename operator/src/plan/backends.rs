//! Which Services send to a pod, and whether another pod could take those calls.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::rc::Rc;

use crate::model::{KeyedPod, Pod, Snapshot, Uid};

/// The pods behind Services that have a cluster IP. Each namespace is read when it is first asked about.
pub struct Backends<'a> {
    snapshot: &'a Snapshot,
    namespaces: RefCell<HashMap<String, Rc<InNamespace<'a>>>>,
}

#[derive(Default)]
struct InNamespace<'a> {
    /// Each endpoint's address with its Service, sorted.
    endpoints: Vec<(IpAddr, &'a str)>,
    /// The pods behind each Service that are ready and sure to stay.
    dependable: HashMap<&'a str, Vec<KeyedPod<'a>>>,
}

impl<'a> InNamespace<'a> {
    fn read(snapshot: &'a Snapshot, namespace: &str) -> Self {
        let mut found = Self::default();
        for (_, slice) in snapshot.endpoints.in_namespace(namespace) {
            if snapshot.services.get(&slice.service).is_none_or(|service| !service.is_headless) {
                found.endpoints.extend(slice.addresses.iter().map(|address| (*address, slice.service.as_str())));
            }
        }
        if found.endpoints.is_empty() {
            return found;
        }
        found.endpoints.sort_unstable();
        for (key, pod) in snapshot.pods.in_namespace(namespace) {
            if pod.is_addressed() && snapshot.memory.is_dependable(key, pod) {
                for service in found.services(pod) {
                    found.dependable.entry(service).or_default().push((key, pod));
                }
            }
        }
        found
    }

    fn services(&self, pod: &Pod) -> Vec<&'a str> {
        let mut services = Vec::new();
        for address in pod.addresses.iter() {
            let first = self.endpoints.partition_point(|(other, _)| other < address);
            let own = self.endpoints[first..].iter().take_while(|(other, _)| other == address);
            services.extend(own.map(|(_, service)| *service));
        }
        services.sort_unstable();
        services.dedup();
        services
    }
}

impl<'a> Backends<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, namespaces: RefCell::default() }
    }

    fn around(&self, pod: &Pod) -> Rc<InNamespace<'a>> {
        let (namespace, mut known) = (&pod.template.namespace, self.namespaces.borrow_mut());
        if let Some(found) = known.get(namespace) {
            return found.clone();
        }
        known.entry(namespace.clone()).or_insert(Rc::new(InNamespace::read(self.snapshot, namespace))).clone()
    }

    /// The keys of the Services that send to a pod.
    pub fn services(&self, pod: &Pod) -> Vec<&'a str> {
        self.around(pod).services(pod)
    }

    /// Whether a Service keeps some calls to the pods of the node that they arrive on.
    pub fn is_local(&self, service: &str) -> bool {
        self.snapshot.services.get(service).is_some_and(|service| service.is_local)
    }

    /// Whether another pod, apart from those that are `taken`, would get all the calls that `service` sends to this one.
    pub fn has_stand_in(&self, pod: &Pod, service: &str, taken: &HashSet<Uid>) -> bool {
        let (around, is_local) = (self.around(pod), self.is_local(service));
        let mut others = around.dependable.get(service).into_iter().flatten();
        others.any(|(_, other)| {
            (!is_local || other.node == pod.node) && other.uid != pod.uid && !taken.contains(&other.uid)
        })
    }
}
