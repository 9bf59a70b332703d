//! Reads what a forecast starts from. What the user has no right to read is left out.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1 as core, policy::v1::PodDisruptionBudget, storage::v1::StorageClass,
};
use kube::{Resource, api::ListParams};
use nebula_operator::{
    desired::Desired,
    facts::{Budget, Extra, Lifecycle, Node, Objects, Observed},
    kind::Kind,
    live::{
        api::collection,
        fold::{ClusterObject, Metadata, Slot, read_kind, read_live},
    },
};
use serde::de::DeserializeOwned;

use super::room::Room;
use crate::kubernetes::Kubernetes;

const PAGE: u32 = 500;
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

/// Visits all objects of a kind, a page at a time. Returns false if the user may not list them.
async fn visit<K>(kubernetes: &Kubernetes, fields: &str, mut take: impl FnMut(K)) -> Result<bool>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let api = kube::Api::<K>::all(kubernetes.client.clone());
    let mut page = ListParams::default().fields(fields).limit(PAGE);
    loop {
        let list = match api.list(&page).await {
            Err(kube::Error::Api(refusal)) if refusal.code == 403 => return Ok(false),
            list => list.with_context(|| format!("cannot list {}", K::plural(&())))?,
        };
        list.items.into_iter().for_each(&mut take);
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(true);
        }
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

    let (mut extra, mut classes, mut nodes) = (Extra::default(), BTreeMap::new(), Vec::new());
    visit(kubernetes, "", |volume: core::PersistentVolume| {
        let reach = volume.spec.and_then(|spec| spec.node_affinity?.required);
        extra.volumes.insert(volume.metadata.name.unwrap_or_default(), reach);
    })
    .await?;
    let has_classes = visit(kubernetes, "", |class: StorageClass| {
        let expands = class.allow_volume_expansion == Some(true);
        classes.insert(class.metadata.name.unwrap_or_default(), expands);
    });
    extra.storage_classes = has_classes.await?.then_some(classes);
    let has_nodes = visit(kubernetes, "", |node: core::Node| nodes.push(node)).await?;
    let by_name = nodes.iter().map(Node::of).map(|node| (node.name.clone(), node));

    let seen = Observed {
        now: Timestamp::now(),
        status: Arc::new(live.map(|live| live.status.clone()).unwrap_or_default()),
        lifecycle: live.map_or_else(Lifecycle::default, ClusterObject::lifecycle),
        objects: Arc::new(objects),
        nodes: has_nodes.then(|| Arc::new(by_name.collect())),
        foreign_budgets: foreign.map(Budget::of).collect(),
        backups: Vec::new(),
        meta: Err("no metad runs".into()),
        timers: BTreeMap::new(),
        read: Default::default(),
        extra,
    };
    Ok((seen, has_nodes.then(|| Room::of(&nodes))))
}

/// Takes every namespace's pods off the nodes' room. `None` if the user may not list them.
pub(super) async fn occupy(
    kubernetes: &Kubernetes,
    mut room: Room,
    namespace: &str,
) -> Result<Option<Room>> {
    let unfinished = "status.phase!=Succeeded,status.phase!=Failed";
    let counted = visit(kubernetes, unfinished, |pod| room.count(&pod, namespace)).await?;
    Ok(counted.then_some(room))
}
