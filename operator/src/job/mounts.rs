//! How a Job gets at a daemon's files: with the daemon's own claims, folders and user.

use std::path::{Component as Part, Path, PathBuf};

use k8s_openapi::api::core::v1::PodSpec;
use nebula_crds::Component;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    desired::{RunAs, Settings},
    facts::{daemon, flag},
    names::{HOME, is_data_template},
    render::{GROUP, USER},
};

/// Where each of a daemon's data paths lies on its claims.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataMounts(pub Vec<DataMount>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataMount {
    /// The claim template.
    pub template: String,
    pub sub_path: Option<String>,
    /// The data path, within what is mounted.
    pub folder: PathBuf,
}

impl DataMounts {
    /// Reads them from a pod, whoever made it, or from a template. The error is a data path that is
    /// not on one of the StatefulSet's data claims.
    pub fn of(pod: &PodSpec, component: Component, usual: &str) -> Result<Self, String> {
        let daemon = daemon(Some(pod), component);
        // The official operator leaves the usual path to the flag file.
        let paths = flag(daemon, "--data_path=").unwrap_or_else(|| usual.into());
        let mount_of = |path: &str| {
            let path = Path::new(HOME).join(path.trim());
            let mounts = daemon?.volume_mounts.iter().flatten();
            let mounts = mounts.filter(|mount| path.starts_with(&mount.mount_path));
            let mount = mounts.max_by_key(|mount| mount.mount_path.len())?;
            let mut volumes = pod.volumes.iter().flatten().filter(|it| it.name == mount.name);
            let is_claim = is_data_template(&mount.name)
                && volumes.all(|volume| volume.persistent_volume_claim.is_some());
            let folder = path.strip_prefix(&mount.mount_path).ok()?;
            let stays_inside = folder.components().all(|part| matches!(part, Part::Normal(_)));
            (is_claim && stays_inside).then(|| DataMount {
                template: mount.name.clone(),
                sub_path: mount.sub_path.clone(),
                folder: folder.into(),
            })
        };
        let mounts = paths.split(',').map(|path| mount_of(path).ok_or_else(|| path.to_owned()));
        mounts.collect::<Result<_, _>>().map(Self)
    }

    /// The data paths as the Job has them.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        let path =
            |(index, mount): (usize, &DataMount)| Self::mount_point(index).join(&mount.folder);
        self.0.iter().enumerate().map(path).collect()
    }

    pub(super) fn mount_point(index: usize) -> PathBuf {
        format!("data-{index}").into()
    }
}

/// The security contexts of a Job's pod and container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodSecurity {
    pub pod: Value,
    pub container: Value,
}

impl PodSecurity {
    /// The daemon's user, groups and SELinux label, and none of its privileges.
    ///
    /// The files are the daemon's. And with another `fsGroup` or label, mounting the volume would
    /// change them under the running daemon.
    pub fn like_daemon(pod: &PodSpec, component: Component) -> Self {
        let mut shared = json!(pod.security_context.clone().unwrap_or_default());
        let own = json!(daemon(Some(pod), component).and_then(|it| it.security_context.as_ref()));
        let setting = |field: &str| {
            [&own[field], &shared[field]].into_iter().find(|it| !it.is_null()).cloned()
        };
        // With no user named, the daemon is its image's root, unless the platform is to pick one.
        let is_root =
            setting("runAsUser").map_or(setting("runAsNonRoot") != Some(json!(true)), |it| it == 0);
        let mut container = Self::restricted().container;
        container["runAsNonRoot"] = json!(!is_root);
        container["runAsUser"] = if is_root { json!(0) } else { json!(setting("runAsUser")) };
        container["runAsGroup"] = json!(setting("runAsGroup"));
        container["seLinuxOptions"] = own["seLinuxOptions"].clone();
        if is_root {
            // A daemon that is root can use files of any owner, so the Job must be able to.
            container["capabilities"]["add"] = json!(["DAC_OVERRIDE"]);
        }
        shared["sysctls"] = Value::Null;
        if !shared["fsGroup"].is_null() {
            shared["fsGroupChangePolicy"] = json!("OnRootMismatch");
        }
        shared["seccompProfile"] = json!({ "type": "RuntimeDefault" });
        Self { pod: shared, container }
    }

    /// As the daemons of a new cluster run, so that a store that is a volume can be read.
    pub fn of_new_pods(settings: &Settings) -> Self {
        let mut security = Self::restricted();
        if RunAs::for_new_pods(settings) == RunAs::Fixed {
            (security.container["runAsUser"], security.container["runAsGroup"]) =
                (json!(USER), json!(GROUP));
            (security.pod["fsGroup"], security.pod["fsGroupChangePolicy"]) =
                (json!(GROUP), json!("OnRootMismatch"));
        }
        security
    }

    /// The image's user, or the platform's, under the restricted Pod Security level.
    pub fn restricted() -> Self {
        Self {
            pod: json!({ "seccompProfile": { "type": "RuntimeDefault" } }),
            container: json!({
                "runAsNonRoot": true,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
            }),
        }
    }
}
