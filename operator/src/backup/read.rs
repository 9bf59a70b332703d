//! Reads what a backup needs to know of its cluster.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::api::DynamicObject;
use nebula_crds::{
    BackupConfig,
    Component::{self, Metad, Storaged},
    NebulaClusterSpec,
};
use nebula_meta_client::proto::{Empty, SetWritesBlockedRequest};
use serde_json::json;

use super::{Access, Layout, Member, Source};
use crate::{
    desired::{flags, text},
    facts::{Catalogue, Objects},
    job::{DataMounts, PodSecurity},
    kind::Kind,
    live::{
        Link,
        api::{Api, ApiError, collection},
        cache::Key,
        fold::ClusterObject,
    },
    names::pod_name,
    plan::List,
    store::{Cause, Problem},
    transfer::{path_of, saved_spec},
};

/// The cluster that a backup in `namespace` names.
pub fn cluster_of(config: &BackupConfig, namespace: &str) -> Key {
    (text(&config.cluster_namespace).unwrap_or(namespace).into(), config.cluster_name.clone())
}

pub(super) fn source(cluster: &ClusterObject, backup: &str) -> Source {
    let findings = &cluster.status.findings;
    let opening = format!("backup {backup} waits for ");
    let own = findings.iter().find_map(|it| it.message.strip_prefix(&opening));
    // With an unusable spec, the cluster's status says nothing of backups.
    let other =
        || findings.iter().find(|it| it.severity == "Degraded" || it.reason == "NotAdopted");
    Source {
        uid: cluster.metadata.uid.clone().unwrap_or_default(),
        holder: cluster.status.ledger.backup.clone(),
        wait: (own.map(|wait| format!("waiting for {wait}")))
            .or_else(|| Some(format!("waiting for the cluster, which is {}", other()?.reason))),
    }
}

/// The spec of a pod. `None` if there is no such pod.
pub(super) async fn pod(
    api: &Api,
    (namespace, cluster): &Key,
    (component, ordinal): (Component, u32),
) -> Result<Option<PodSpec>, ApiError> {
    let name = pod_name(cluster, component, ordinal);
    match api.get(&format!("{}/{name}", collection(Kind::Pod, namespace))).await {
        Err(ApiError { code: 404, .. }) => Ok(None),
        answer => Ok(answer?.parse::<Pod>()?.spec),
    }
}

pub(super) fn access_of(
    pod: &PodSpec,
    component: Component,
    spec: &NebulaClusterSpec,
) -> Result<Access, Problem> {
    let usual = flags::data_path(spec, component).unwrap_or_default();
    let mounts = DataMounts::of(pod, component, &usual).map_err(|path| {
        Cause::UnsupportedCluster.because(format_args!(
            "{component} keeps `{path}` outside its data volume claims, where no Job can read it; \
             only a cluster with dataVolumeClaim and dataVolumeClaims can be backed up"
        ))
    })?;
    Ok(Access {
        mounts,
        security: PodSecurity::like_daemon(pod, component),
        pod: json!({ "tolerations": pod.tolerations, "imagePullSecrets": pod.image_pull_secrets }),
    })
}

/// From the first metad and the first storaged. `None` if either is missing.
pub(super) async fn access(
    api: &Api,
    key: &Key,
    spec: &NebulaClusterSpec,
) -> Result<Option<Result<(Access, Access), Problem>>, ApiError> {
    let pods = pod(api, key, (Metad, 0)).await?.zip(pod(api, key, (Storaged, 0)).await?);
    Ok(pods.map(|(metad, storaged)| {
        if spec.config(Metad).get("rocksdb_wal_dir").is_some_and(|folder| !folder.is_empty()) {
            return Err(Cause::UnsupportedCluster.because(
                "metad keeps its newest writes under rocksdb_wal_dir, apart from its data, so a \
                 copy of its data would lack them",
            ));
        }
        Ok((access_of(&metad, Metad, spec)?, access_of(&storaged, Storaged, spec)?))
    }))
}

/// `None` if metad cannot be read.
pub(super) async fn layout(
    link: &Link,
    cluster: &ClusterObject,
) -> Option<Result<Layout, Problem>> {
    let catalogue =
        Catalogue::new(link.meta.get_topology(Empty {}).await.ok()?, &link.desired).ok()?;
    let hosts = || catalogue.hosts.iter().filter(|host| host.is_registered() || host.copies > 0);
    let foreign: List =
        hosts().filter(|host| host.ordinal.is_none()).map(|host| host.name()).collect();
    if !foreign.0.is_empty() {
        return Some(Err(Cause::UnsupportedCluster.because(format_args!(
            "the hosts {foreign} are not this cluster's pods, so no Job can read their volumes; \
             move their data and drop them"
        ))));
    }
    let storageds = hosts().filter_map(|host| host.ordinal).map(Member::Storaged);
    Some(Ok(Layout {
        members: storageds.chain([Member::Metad(catalogue.leader)]).collect(),
        spaces: catalogue.spaces.iter().map(|space| space.id).collect(),
        warnings: saved_spec::filter(&cluster.spec_json()).1.into_iter().collect(),
    }))
}

/// Lets those storaged take writes. Returns the ones that did not answer.
pub(super) async fn unblock(
    link: Option<&Link>,
    ordinals: BTreeSet<u32>,
    spaces: &[i32],
) -> BTreeSet<u32> {
    let Some(link) = link else { return ordinals };
    let calls = stream::iter(ordinals).map(|ordinal| async move {
        let host = Some(link.desired.host(Storaged, ordinal));
        let request = SetWritesBlockedRequest { host, spaces: spaces.into(), blocked: false };
        link.meta.set_writes_blocked(request).await.is_err().then_some(ordinal)
    });
    calls.buffer_unordered(64).collect::<Vec<_>>().await.into_iter().flatten().collect()
}

/// The unfinished restores in a namespace that read the backup of that name.
pub(super) async fn restores_of(
    api: &Api,
    namespace: &str,
    backup: &str,
) -> Result<Vec<String>, ApiError> {
    let all: Vec<DynamicObject> = api.list(&path_of("NebulaRestore", namespace), &[]).await?;
    let reads_it = |restore: &DynamicObject| {
        let status = &restore.data["status"];
        let is_named =
            [status, &restore.data["spec"]["config"]].iter().any(|it| it["backupName"] == backup);
        is_named && !["Complete", "Failed", "Invalid"].iter().any(|end| status["phase"] == *end)
    };
    Ok(all.into_iter().filter(reads_it).filter_map(|restore| restore.metadata.name).collect())
}

/// Tells a member's volumes from any others that it had or will have.
pub(super) fn volume_of(objects: &Objects, member: Member) -> String {
    let (component, ordinal) = member.pod();
    let claim = objects.components[component].main_claim(ordinal);
    claim.map(|(_, claim)| claim.identity.uid.clone()).unwrap_or_default()
}
