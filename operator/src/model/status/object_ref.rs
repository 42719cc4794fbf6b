//! Names a Kubernetes object in a finding or an obstacle.

use std::borrow::Cow;
use std::fmt;

/// An object's controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

/// An object. It reads as `Kind/name` or `Kind/namespace/name`, or without a key as the whole `Kind`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: Cow<'static, str>,
    pub key: Cow<'static, str>,
}

pub const CONFIG: ObjectRef = ObjectRef::fixed("NetworkConfig", podnet_crds::CONFIG_NAME);

impl ObjectRef {
    /// An object of any kind.
    pub fn new(kind: impl Into<Cow<'static, str>>, key: impl Into<String>) -> Self {
        Self { kind: kind.into(), key: key.into().into() }
    }

    /// One whose name is always the same.
    pub const fn fixed(kind: &'static str, key: &'static str) -> Self {
        Self { kind: Cow::Borrowed(kind), key: Cow::Borrowed(key) }
    }

    /// The owner of an object in a namespace.
    pub fn owner(namespace: &str, owner: &Owner) -> Self {
        Self::new(owner.kind.clone(), format!("{namespace}/{}", owner.name))
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Self {
        let (kind, key) = text.split_once('/').unwrap_or((text, ""));
        Self::new(kind.to_owned(), key)
    }

    pub fn node(name: &str) -> Self {
        Self::new("Node", name)
    }

    pub fn pod(key: &str) -> Self {
        Self::new("Pod", key)
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.key.is_empty() { f.write_str(&self.kind) } else { write!(f, "{}/{}", self.kind, self.key) }
    }
}
