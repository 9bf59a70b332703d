//! Nodes for thousands of clusters. They start the pods of each new StatefulSet, and do nothing else.
//!
//! They stand in for the StatefulSet controller, the scheduler, the provisioner and the kubelet. A
//! claim is made bound, and a pod Ready, in two requests each. Only metads have sockets.

use std::collections::HashSet;
use std::future::ready;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateRunning, PersistentVolumeClaim, Pod,
};
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use nebula_stand_in::{Addr, Daemon, Process, Role};
use serde_json::{Value, json};

use super::container::main_container;
use super::now;
use super::status::{self, Report};
use crate::addresses::{AddressBlock, PodAddress};
use crate::journal::Journal;
use crate::runtime::StandInRuntime;
use crate::{DEFAULT_STORAGE_CLASS, lock};

const SETS_AT_ONCE: usize = 16;
/// Pods fill `node-0`, then `node-1`, and so on.
pub const PODS_ON_A_NODE: usize = 100;

pub(crate) struct LightNodes {
    pub(crate) client: Client,
    pub(crate) runtime: Arc<StandInRuntime>,
    pub(crate) addresses: Arc<AddressBlock>,
    pub(crate) running: Mutex<Vec<(Option<Process>, PodAddress)>>,
}

impl LightNodes {
    pub(crate) async fn run(self, journal: Journal) {
        let sets = watcher(Api::<StatefulSet>::all(self.client.clone()), Default::default());
        let (mut known, nodes, journal) = (HashSet::new(), &self, &journal);
        let sets = sets.default_backoff().applied_objects();
        let new = sets.filter_map(|set| ready(set.ok().filter(|set| known.insert(set.uid()))));
        new.for_each_concurrent(SETS_AT_ONCE, |set| async move {
            if let Err(error) = nodes.start(&set).await {
                journal.note(set.name_any(), error);
            }
        })
        .await;
    }

    async fn start(&self, set: &StatefulSet) -> Result<()> {
        let replicas = set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0);
        for ordinal in 0..replicas {
            self.start_pod(set, &format!("{}-{ordinal}", set.name_any())).await?;
        }
        let status = json!({ "observedGeneration": set.metadata.generation, "replicas": replicas });
        self.set_status::<StatefulSet>(set, &set.name_any(), status).await
    }

    async fn start_pod(&self, set: &StatefulSet, name: &str) -> Result<()> {
        let spec = set.spec.as_ref().context("no spec")?;
        let mut pod = json!(spec.template);
        let mut volumes = pod["spec"]["volumes"].as_array().cloned().unwrap_or_default();
        for template in spec.volume_claim_templates.iter().flatten() {
            let (mut claim, claim_name) =
                (json!(template), format!("{}-{name}", template.name_any()));
            claim["metadata"]["name"] = json!(claim_name);
            claim["metadata"]["labels"] = json!(spec.selector.match_labels);
            claim["spec"]["storageClassName"] = json!(DEFAULT_STORAGE_CLASS);
            claim["spec"]["volumeName"] =
                json!(format!("{}-{claim_name}", set.uid().unwrap_or_default()));
            self.create::<PersistentVolumeClaim>(set, &claim).await?;
            let bound =
                json!({ "phase": "Bound", "capacity": claim["spec"]["resources"]["requests"] });
            self.set_status::<PersistentVolumeClaim>(set, &claim_name, bound).await?;
            let source = json!({ "claimName": claim_name });
            volumes.push(json!({ "name": template.name_any(), "persistentVolumeClaim": source }));
        }
        let address = self.addresses.lease()?;
        pod["metadata"]["name"] = json!(name);
        pod["metadata"]["ownerReferences"] = json!([set.controller_owner_ref(&())]);
        pod["spec"]["volumes"] = json!(volumes);
        pod["spec"]["hostname"] = json!(name);
        pod["spec"]["subdomain"] = json!(spec.service_name);
        let typed: Pod = serde_json::from_value(pod.clone())?;

        let running = Some(ContainerStateRunning { started_at: Some(now()) });
        let state = ContainerState { running, ..ContainerState::default() };
        let report =
            Report { state, last_exit: None, starts: 1, ready: true, ip: Some(address.ip) };
        let process = self.start_daemon(set, &typed, &address)?;
        pod["spec"]["nodeName"] = {
            let mut running = lock(&self.running);
            running.push((process, address));
            json!(format!("node-{}", (running.len() - 1) / PODS_ON_A_NODE))
        };
        self.create::<Pod>(set, &pod).await?;
        let status = status::render(&typed, &report, &Default::default());
        self.set_status::<Pod>(set, name, json!(status)).await
    }

    fn start_daemon(
        &self,
        set: &StatefulSet,
        pod: &Pod,
        address: &PodAddress,
    ) -> Result<Option<Process>> {
        let main = main_container(pod).context("no container")?;
        let (role, port) = match main.name.as_str() {
            "metad" => (Role::Meta, 9559),
            "storaged" => (Role::Storage, 9779),
            _ => (Role::Graph, 9669),
        };
        let mut arguments = main.args.iter().flatten();
        let metads = arguments.find_map(|it| it.strip_prefix("--meta_server_addrs="));
        let metads = metads.context("no metads are named")?.split(',');
        let metads = metads.map(|it| Addr::new(it.trim_end_matches(":9559"), 9559)).collect();
        let (name, namespace) = (pod.name_any(), set.namespace().unwrap_or_default());
        let host = format!("{name}.{}-headless.{namespace}.svc.cluster.local", set.name_any());
        let daemon = Daemon::new(role, Addr::new(host, port), metads);

        let owner = set.owner_references().first().context("no owner")?;
        let stand_in = self.runtime.stand_in(&namespace, &owner.name);
        if role == Role::Meta {
            return Ok(Some(stand_in.launch_light(daemon, address.ip.into())?));
        }
        stand_in.with_model(|model| model.start(daemon))?;
        Ok(None)
    }

    // The answers are not decoded, which would take longer than the API server does.

    async fn create<K: Resource<DynamicType = ()>>(
        &self,
        beside: &StatefulSet,
        object: &Value,
    ) -> Result<()> {
        let request =
            requests::<K>(beside).create(&PostParams::default(), object.to_string().into())?;
        Ok(self.client.request_text(request).await.map(drop)?)
    }

    async fn set_status<K: Resource<DynamicType = ()>>(
        &self,
        beside: &StatefulSet,
        name: &str,
        status: Value,
    ) -> Result<()> {
        let patch = Patch::Merge(json!({ "status": status }));
        let request = requests::<K>(beside).patch_subresource(
            "status",
            name,
            &PatchParams::default(),
            &patch,
        )?;
        Ok(self.client.request_text(request).await.map(drop)?)
    }
}

fn requests<K: Resource<DynamicType = ()>>(beside: &StatefulSet) -> Request {
    Request::new(K::url_path(&(), beside.namespace().as_deref()))
}
