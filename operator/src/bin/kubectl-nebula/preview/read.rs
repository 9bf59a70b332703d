//! Reads what a forecast starts from. What the user has no right to read is left out.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1 as core, policy::v1::PodDisruptionBudget, storage::v1::StorageClass,
};
use nebula_operator::{
    desired::Desired,
    facts::{self, Budget, Extra, Lifecycle, Node, Nodes, Objects, Observed, Room},
    kind::Kind,
    live::{
        api::collection,
        fold::{ClusterObject, Metadata, Slot, read_kind, read_live},
    },
};
use serde::de::DeserializeOwned;

use crate::kubernetes::Kubernetes;

/// The kinds that are compared by their metadata alone.
const OTHER_KINDS: [Kind; 7] = [
    Kind::Service,
    Kind::PodDisruptionBudget,
    Kind::NetworkPolicy,
    Kind::ServiceAccount,
    Kind::Role,
    Kind::RoleBinding,
    Kind::Deployment,
];

/// Visits all objects at that path. Returns false if the user may not list them.
async fn visit<K: DeserializeOwned>(
    kubernetes: &Kubernetes,
    path: &str,
    fields: &str,
    take: impl FnMut(K),
) -> Result<bool> {
    match kubernetes.api.visit(path, fields, take).await {
        Err(refusal) if refusal.code == 403 => Ok(false),
        listed => listed.map(|()| true).with_context(|| format!("cannot list {path}")),
    }
}

/// The facts in Kubernetes, and the nodes' room with no pod counted yet.
pub(super) async fn facts(
    kubernetes: &Kubernetes,
    desired: &Desired,
    live: Option<&ClusterObject>,
) -> Result<(Observed, Option<Room>)> {
    let (api, names) = (&kubernetes.api, &desired.names);
    let mut objects = Objects::default();
    read_live(api, names, &mut objects).await?;
    read_kind::<core::ConfigMap>(api, names, Kind::ConfigMap, &mut objects).await?;
    for kind in OTHER_KINDS {
        match read_kind::<Metadata>(api, names, kind, &mut objects).await {
            // Kubernetes' `view` role lacks Roles, which few clusters have.
            Err(error) if error.code == 403 && desired.objects.keys().all(|key| key.0 != kind) => {}
            read => read?,
        }
    }
    let budgets = collection(Kind::PodDisruptionBudget, &names.namespace);
    let budgets = api.list::<PodDisruptionBudget>(&budgets, &[]).await?;
    let foreign = budgets
        .iter()
        .filter(|budget| Slot::of(Kind::PodDisruptionBudget, &budget.metadata).is_none());

    let (mut extra, mut classes) = (Extra::default(), BTreeMap::new());
    visit(kubernetes, "/api/v1/persistentvolumes", "", |volume: core::PersistentVolume| {
        let reach = volume.spec.and_then(|spec| spec.node_affinity?.required);
        extra.volumes.insert(volume.metadata.name.unwrap_or_default(), reach);
    })
    .await?;
    let has_classes =
        visit(kubernetes, "/apis/storage.k8s.io/v1/storageclasses", "", |class: StorageClass| {
            classes.extend([facts::StorageClass::of(class)]);
        });
    extra.storage_classes = has_classes.await?.then_some(classes);
    let (mut nodes, mut room) = (Nodes::new(), Room::default());
    let has_nodes = visit(kubernetes, "/api/v1/nodes", "", |node: core::Node| {
        room.add_node(&node);
        let node = Node::of(&node);
        nodes.insert(node.name.clone(), node);
    });
    let has_nodes = has_nodes.await?;
    // Only metad knows of them, and the plugin cannot ask it.
    extra.text_indexes = Some(Vec::new());
    // A copy to a new metad that is under way is planned anew.
    extra.seed_jobs = Some(Ok(Default::default()));

    let seen = Observed {
        now: Timestamp::now(),
        status: Arc::new(live.map(|live| live.status.clone()).unwrap_or_default()),
        lifecycle: live.map_or_else(Lifecycle::default, ClusterObject::lifecycle),
        objects: Arc::new(objects),
        nodes: has_nodes.then(|| Arc::new(nodes)),
        foreign_budgets: foreign.map(Budget::of).collect(),
        backups: Vec::new(),
        meta: Err("no metad runs".into()),
        timers: BTreeMap::new(),
        read: Default::default(),
        extra,
    };
    Ok((seen, has_nodes.then_some(room)))
}

/// Takes every namespace's pods off the nodes' room. `None` if the user may not list them.
pub(super) async fn occupy(
    kubernetes: &Kubernetes,
    mut room: Room,
    namespace: &str,
) -> Result<Option<Room>> {
    let count = |pod| room.count(&pod, namespace);
    let counted = visit(kubernetes, "/api/v1/pods", Room::PODS_THAT_COUNT, count).await?;
    Ok(counted.then_some(room))
}
