//! Turns Kubernetes objects into the compact [`model`](crate::model). Nothing here fails or does I/O.

mod controllers;
mod deployments;
mod maps;
mod own;
mod pods;
mod policies;
mod restarts;
mod services;
mod shared;
mod workloads;

pub use deployments::Deployment;

use crate::addons;
use crate::api::{GuardedConfig, GuardedNodeNetwork, Visitor};

/// Visits every kind that decisions about the network read.
pub fn each_source(visitor: &mut impl Visitor) {
    use k8s_openapi::api::{admissionregistration, apps, core, discovery, networking, policy};
    visitor.visit::<GuardedConfig>();
    visitor.visit::<GuardedNodeNetwork>();
    addons::each_source(visitor);
    visitor.visit::<core::v1::Node>();
    visitor.visit::<core::v1::Pod>();
    visitor.visit::<core::v1::ConfigMap>();
    visitor.visit::<core::v1::Service>();
    visitor.visit::<core::v1::ReplicationController>();
    visitor.visit::<apps::v1::DaemonSet>();
    visitor.visit::<workloads::AnyDaemonSet>();
    visitor.visit::<controllers::DaemonController>();
    visitor.visit::<Deployment>();
    visitor.visit::<core::v1::Namespace>();
    visitor.visit::<core::v1::ResourceQuota>();
    visitor.visit::<apps::v1::ReplicaSet>();
    visitor.visit::<apps::v1::StatefulSet>();
    visitor.visit::<discovery::v1::EndpointSlice>();
    visitor.visit::<networking::v1::ServiceCIDR>();
    visitor.visit::<networking::v1::NetworkPolicy>();
    visitor.visit::<policy::v1::PodDisruptionBudget>();
    visitor.visit::<admissionregistration::v1::ValidatingWebhookConfiguration>();
    visitor.visit::<admissionregistration::v1::MutatingWebhookConfiguration>();
}
