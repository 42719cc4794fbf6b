//! The vocabulary of the layers above the model: its types and the API's, addresses, collections and errors.

pub use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
pub use std::net::IpAddr;
pub use std::time::{Duration, Instant};

pub use anyhow::{Context, anyhow, bail, ensure};
pub use ipnet::IpNet;
pub use podnet_crds::cidr::Family;
pub use podnet_crds::*;
pub use serde_json::{Value, json};

// The API has types of the first three names too.
pub use crate::model::{Finding, NodeNetwork, Obstacle, *};
pub use crate::names;
