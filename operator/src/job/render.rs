//! Renders a Job.

use std::collections::BTreeMap;

use nebula_crds::{JobSettings, SslCerts};
use serde_json::{Value, json};

use super::{
    mounts::{DataMounts, PodSecurity},
    task::{CONTAINER, FINAL_FAILURE, OUTCOME_FILE, TLS_FOLDER, Task, WORKING_DIRECTORY, Work},
};
use crate::{
    desired::text,
    names::label,
    render::{client_certificates, items, non_empty, resources, set, verbatim, without_nulls},
    store::{Location, SECRETS_FOLDER, VOLUME_FOLDER},
};

const PROGRAM: &str = "/usr/local/bin/nebula-operator";
/// Linux takes no argument over 128 KiB, and escaping can double a text.
const LONGEST_ARGUMENT: usize = 60_000;
/// How often a Job is run again after it was killed, or lost the store.
const RETRIES: u32 = 5;

/// The fields of a daemon's pod that say where it may run.
const PLACEMENT: [&str; 6] = [
    "affinity",
    "imagePullSecrets",
    "nodeSelector",
    "schedulerName",
    "tolerations",
    "topologySpreadConstraints",
];

/// What all the Jobs of one backup or restore have in common.
pub struct Runner<'a> {
    pub image: &'a str,
    pub pull_policy: Option<&'a str>,
    pub namespace: &'a str,
    /// The name and UID of the object that they work for.
    pub owner: (&'a str, &'a str),
    /// Set if that object is to own them.
    pub owner_reference: Option<Value>,
    pub settings: &'a JobSettings,
    pub location: Location,
}

/// What is particular to one Job.
pub struct Blueprint {
    pub step: String,
    pub work: Work,
    pub security: PodSecurity,
    /// The data volumes to mount, and the pod whose claims they are.
    pub data: Option<(DataMounts, String)>,
    /// The certificates with which to call the daemons.
    pub certificates: Option<SslCerts>,
    pub labels: BTreeMap<String, String>,
    /// Fields of the pod's spec, such as its placement. The user's lists are added to these.
    pub pod: Value,
    pub resources: Option<Value>,
}

impl Blueprint {
    pub fn new(step: impl Into<String>, work: Work, security: PodSecurity) -> Self {
        let (step, labels) = (step.into(), BTreeMap::new());
        Self {
            step,
            work,
            security,
            data: None,
            certificates: None,
            labels,
            pod: json!({}),
            resources: None,
        }
    }

    /// Runs where a pod of that daemon's template may, for a volume stays where it is first used.
    /// With the daemon's labels and requests, Jobs are spread as the daemons will be.
    pub fn place_like(&mut self, template: &Value) {
        self.labels =
            serde_json::from_value(template["metadata"]["labels"].clone()).unwrap_or_default();
        let resources = &template["spec"]["containers"][0]["resources"];
        self.resources = resources.as_object().filter(|it| !it.is_empty()).map(|it| json!(it));
        PLACEMENT.into_iter().for_each(|field| self.pod[field] = template["spec"][field].clone());
    }

    /// Runs on the node of a StatefulSet's pod, wherever that is by then.
    pub fn place_beside(&mut self, pod: &str) {
        self.pod["affinity"] = json!({ "podAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [{
            "topologyKey": label::HOSTNAME,
            "labelSelector": { "matchLabels": { "statefulset.kubernetes.io/pod-name": pod } },
        }]}});
    }
}

impl Runner<'_> {
    /// A Job's name is at most 63 characters, and tells it from those of an earlier object.
    pub fn job_name(&self, step: &str) -> String {
        let (name, uid) = self.owner;
        let name: String = name.chars().take(30).map(|c| if c == '.' { '-' } else { c }).collect();
        format!("{name}-{uid:.8}-{step}")
    }

    /// The Secrets of the store, each with the keys that it must have.
    pub fn secrets(&self) -> Vec<(&str, &'static [&'static str])> {
        let (s3, gs) = (self.location.store.s3.as_ref(), self.location.store.gs.as_ref());
        let all: [(_, &[_]); 3] = [
            (s3.and_then(|s3| text(&s3.secret_name)), &["access_key", "secret_key"]),
            (s3.and_then(|s3| text(&s3.ca_secret_name)), &["ca.crt"]),
            (gs.and_then(|gs| text(&gs.secret_name)), &["credentials"]),
        ];
        all.into_iter().filter_map(|(name, keys)| Some((name?, keys))).collect()
    }

    pub(super) fn render(&self, job: Blueprint) -> Value {
        let (name, mut labels) = (self.job_name(&job.step), job.labels.clone());
        labels.insert(label::JOB_OWNER.into(), self.owner.1.into());
        labels.insert(label::JOB_STEP.into(), job.step.clone());
        // The operator runs these again itself, with the addresses that pods have by then.
        let is_run_once = matches!(
            job.work,
            Work::Checkpoint(_) | Work::SendCatalogue { .. } | Work::ReceiveCatalogue { .. }
        );
        let is_final =
            json!({ "containerName": CONTAINER, "operator": "In", "values": [FINAL_FAILURE] });
        without_nulls(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {
                "name": name,
                "namespace": self.namespace,
                "labels": labels,
                "ownerReferences": self.owner_reference.as_ref().map(|owner| [owner]),
            },
            "spec": {
                "backoffLimit": if is_run_once { 0 } else { RETRIES },
                // The plugin's Jobs have no owner, and it may be killed before it deletes them.
                "ttlSecondsAfterFinished": matches!(job.work, Work::List | Work::Verify { .. }).then_some(600),
                // Two pods at once would write the same files.
                "podReplacementPolicy": "Failed",
                "podFailurePolicy": { "rules": [{ "action": "FailJob", "onExitCodes": is_final }] },
                "template": {
                    "metadata": { "labels": labels, "annotations": self.settings.pod_annotations },
                    "spec": self.pod(job),
                },
            },
        }))
    }

    fn pod(&self, job: Blueprint) -> Value {
        let settings = self.settings;
        let (mut volumes, mut mounts) = self.volumes(&job);
        volumes.extend(items(&settings.volumes));
        mounts.extend(items(&settings.volume_mounts));
        let task = Task {
            owner: self.owner.1.into(),
            step: job.step,
            location: self.location.clone(),
            data_paths: job.data.as_ref().map(|(mounts, _)| mounts.paths()).unwrap_or_default(),
            work: job.work,
        };
        let own_resources = settings.resources.as_ref().map(|it| resources(Some(it)));
        let container = json!({
            "name": CONTAINER,
            "image": self.image,
            "imagePullPolicy": self.pull_policy.unwrap_or("IfNotPresent"),
            "command": [PROGRAM, "job", "--"],
            "args": arguments(&json!(task).to_string()),
            "workingDir": WORKING_DIRECTORY,
            "terminationMessagePath": format!("{WORKING_DIRECTORY}/{OUTCOME_FILE}"),
            "env": non_empty(items(&settings.env).collect()),
            "resources": own_resources.filter(|it| *it != json!({})).or(job.resources)
                .unwrap_or(json!({ "requests": { "cpu": "50m", "memory": "128Mi" } })),
            "securityContext": job.security.container,
            "volumeMounts": mounts,
        });
        // An ordinary second container would keep the Job from ever ending.
        let sidecars = items(&settings.sidecar_containers).map(|mut sidecar| {
            sidecar["restartPolicy"] = json!("Always");
            sidecar
        });

        let mut pod = job.pod;
        if job.data.is_none() {
            pod["nodeSelector"] = json!(settings.node_selector);
            pod["affinity"] = json!(set(&settings.affinity));
        }
        for (field, more) in [
            ("tolerations", items(&settings.tolerations).collect::<Vec<_>>()),
            ("imagePullSecrets", items(&settings.image_pull_secrets).collect()),
        ] {
            let mut all = pod[field].as_array().cloned().unwrap_or_default();
            all.retain(|item| !more.contains(item));
            pod[field] = json!(non_empty([all, more].concat()));
        }
        let account = text(&settings.service_account_name);
        pod["serviceAccountName"] = json!(account);
        pod["automountServiceAccountToken"] = json!(account.is_none().then_some(false));
        pod["enableServiceLinks"] = json!(false);
        pod["restartPolicy"] = json!("Never");
        pod["securityContext"] = job.security.pod;
        pod["initContainers"] =
            json!(non_empty(items(&settings.init_containers).chain(sidecars).collect()));
        pod["containers"] = json!([container]);
        pod["volumes"] = json!(volumes);
        pod
    }

    /// The volumes that the program needs, and its mounts of them.
    fn volumes(&self, job: &Blueprint) -> (Vec<Value>, Vec<Value>) {
        let folder = |name: &str| format!("{WORKING_DIRECTORY}/{name}");
        let (mut volumes, mut mounts) = match &job.certificates {
            Some(certificates) => client_certificates(certificates, &folder(TLS_FOLDER)),
            None => Default::default(),
        };
        let mut add = |volume: Value, path: String, sub_path: Option<&str>| {
            mounts.push(json!({ "name": volume["name"], "mountPath": path, "subPath": sub_path }));
            // Two data paths can be on one claim.
            volumes.extend((!volumes.contains(&volume)).then_some(volume));
        };
        let claim = |name: &str, claim: &str| json!({ "name": name, "persistentVolumeClaim": { "claimName": claim } });
        if let Some((data, pod)) = &job.data {
            for (index, mount) in data.0.iter().enumerate() {
                let path = folder(&DataMounts::mount_point(index).to_string_lossy());
                let volume = claim(&mount.template, &format!("{}-{pod}", mount.template));
                add(volume, path, mount.sub_path.as_deref());
            }
        }
        // Checkpoints must be removable when the store's Secret or claim is gone.
        if !matches!(job.work, Work::RemoveCheckpoints { .. }) {
            if let Some(volume) = &self.location.store.volume {
                add(claim("backup-store", &volume.claim_name), folder(VOLUME_FOLDER), None);
            }
            for (index, (secret, keys)) in self.secrets().into_iter().enumerate() {
                let volume = json!({ "name": format!("backup-secret-{index}"), "secret": { "secretName": secret } });
                for key in keys {
                    add(volume.clone(), folder(&format!("{SECRETS_FOLDER}/{key}")), Some(key));
                }
            }
        }
        (volumes, mounts)
    }
}

/// The task in parts that the program joins again.
fn arguments(mut task: &str) -> Vec<String> {
    let mut parts = Vec::new();
    while !task.is_empty() {
        let (part, rest) = task.split_at(task.floor_char_boundary(LONGEST_ARGUMENT));
        parts.push(verbatim(part));
        task = rest;
    }
    parts
}
