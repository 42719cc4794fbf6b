//! Flannel's usual install, which lives in a namespace of its own.

use serde_json::Value;

use super::foreign::{Raw, foreign};
use crate::addon::flannel::{USUAL_CONFIG, USUAL_DAEMON_SET};
use crate::model::objects::UsualFlannel;

foreign!(UsualDaemonSet = "apps", "DaemonSet", "daemonsets";
    flannel_pods: UsualFlannel = usual; NAME = USUAL_DAEMON_SET);
foreign!(UsualConfig = "", "ConfigMap", "configmaps"; flannel_configs: Value = |raw| raw.data; NAME = USUAL_CONFIG);

fn usual(raw: Raw) -> UsualFlannel {
    UsualFlannel {
        created: super::time(raw.metadata.creation_timestamp.as_ref()).unwrap_or_default(),
        uid: raw.metadata.uid.unwrap_or_default(),
        pod: raw.spec["template"]["spec"].clone(),
    }
}
