//! The user ids and security contexts of the containers that the operator generates.

use nebula_crds::PodSettings;
use serde_json::{Value, json};

use super::set;
use crate::desired::{Desired, RunAs};

/// The ids that the official operator gives the files on a volume.
pub(crate) const USER: u32 = 999;
pub(crate) const GROUP: u32 = 998;

/// The security contexts of one pod: the user's, completed with defaults.
pub(super) struct Security<'a> {
    pub(super) pod: Option<&'a Value>,
    pub(super) container: Option<&'a Value>,
    pub(super) keeps_image_user: bool,
    pub(super) has_fixed_ids: bool,
}

impl<'a> Security<'a> {
    pub(super) fn of(desired: &Desired, settings: &'a PodSettings, run_as: RunAs) -> Self {
        let (pod, container) =
            (set(&settings.pod_security_context), set(&settings.security_context));
        let forbids_root = pod.into_iter().chain(container).any(|it| it["runAsNonRoot"] == true);
        let ids =
            if run_as == RunAs::Root { RunAs::for_new_pods(&desired.settings) } else { run_as };
        Self {
            pod,
            container,
            keeps_image_user: run_as == RunAs::Root && !forbids_root,
            has_fixed_ids: ids == RunAs::Fixed,
        }
    }

    /// The user's fields go over the defaults one by one. Replacing them whole would drop
    /// `fsGroup`, and the daemon could then not write to a new volume.
    pub(super) fn of_pod(&self) -> Value {
        let mut context = json!({
            "fsGroup": self.has_fixed_ids.then_some(GROUP),
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": { "type": "RuntimeDefault" },
        });
        let own = self.pod.and_then(Value::as_object).into_iter().flatten();
        for (field, value) in own.filter(|(_, value)| !value.is_null()) {
            context[field] = value.clone();
        }
        context
    }

    /// The ids are set here and not on the pod, so that the user's own containers keep their
    /// images' users.
    pub(super) fn of_main_container(&self) -> Value {
        if self.keeps_image_user {
            return json!(self.container);
        }
        let pod = self.pod.unwrap_or(&Value::Null);
        let mut context = self.container.cloned().unwrap_or_else(|| {
            json!({
                "runAsNonRoot": pod["runAsUser"] != 0,
                "allowPrivilegeEscalation": false,
                "capabilities": { "drop": ["ALL"] },
            })
        });
        // Root keeps its own group, because logrotate as root must switch to a group with a name.
        let is_root = context["runAsUser"].as_u64().or(pod["runAsUser"].as_u64()) == Some(0);
        for (field, id) in [("runAsUser", USER), ("runAsGroup", GROUP)] {
            if self.has_fixed_ids && !is_root && pod[field].is_null() && context[field].is_null() {
                context[field] = json!(id);
            }
        }
        context
    }

    /// A sidecar works on the daemon's files and meets the same admission rules, so it gets the
    /// daemon's context, without any privilege that the daemon was granted.
    pub(super) fn of_sidecar(&self) -> Value {
        let mut context = self.of_main_container();
        for granted in ["/privileged", "/capabilities/add"] {
            context.pointer_mut(granted).map(Value::take);
        }
        context
    }
}
