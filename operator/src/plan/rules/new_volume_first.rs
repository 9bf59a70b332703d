//! NewVolumeFirst: a pod gives up its volumes for an edit only if its data can be copied back from
//! its peers, and the new volumes and a node for them can be had.

use k8s_openapi::api::core::v1::NodeSelector;
use nebula_crds::{
    Component::{self, Graphd, Metad, Storaged},
    format_bytes,
};

use super::{action::Action, disruptions::Disruptions, keep_majority, rebuild};
use crate::{
    desired::flags::usable_bytes,
    facts::{Bounds, Catalogue, Need, Node, Room},
    names::is_data_template,
    plan::{
        assess::{Cluster, Storage, volumes},
        blocked::{Blocked, Refusal},
    },
    render,
};

/// A pod that is due for new volumes and cannot have them, with the cause. Then none of the
/// component's pods gets any: a change that cannot be finished is not begun.
pub(crate) fn first_refusal(cluster: &Cluster<'_>, component: Component) -> Option<(u32, Refusal)> {
    cluster.replaced[component].iter().find_map(|&ordinal| {
        match is_possible(cluster, cluster.catalogue()?, component, ordinal) {
            Err(Blocked::Refused(why)) => Some((ordinal, why)),
            _ => None,
        }
    })
}

/// Fails if waiting would not make it possible to replace this pod's volumes.
fn is_possible(
    cluster: &Cluster<'_>,
    catalogue: &Catalogue,
    component: Component,
    ordinal: u32,
) -> Result<(), Blocked> {
    if volumes::names_differ(cluster, component) {
        return Err(Refusal::OtherVolumes.into());
    }
    match component {
        Metad if cluster.desired.spec.replicas(Metad) == 1 => {
            return Err(Refusal::OnlyCatalogue.into());
        }
        Metad => rebuild::no_text_indexes(cluster)?,
        Storaged => has_peers(catalogue, ordinal)?,
        Graphd => {}
    }
    data_fits(cluster, catalogue, component, ordinal)?;
    let reaches = class_reaches(cluster, component)?;
    let nodes = cluster.seen.nodes.as_ref().ok_or(Refusal::CannotCheck)?;
    match nodes.values().any(|node| is_open(cluster, (component, ordinal), &reaches, node)) {
        true => Ok(()),
        false => Err(Refusal::NoNode("no node suits its placement, zone and class".into()).into()),
    }
}

/// Deletes a pod and its claims, so that its StatefulSet makes them again as the spec says.
pub(crate) fn replace(
    cluster: &Cluster<'_>,
    disruptions: &mut Disruptions,
    storage: &Storage<'_>,
    (component, ordinal): (Component, u32),
) -> Result<Vec<Action>, Blocked> {
    is_possible(cluster, storage.catalogue, component, ordinal)?;
    let workload = cluster.objects(component).workload.as_ref();
    let wanted = &cluster.desired.components[component].claims;
    if !workload.is_some_and(|live| live.claims == *wanted && !live.terminating) {
        return Err(Blocked::OldClaimTemplates);
    }
    // The last one may be waiting for a volume that never comes, and must stay the only one.
    keep_majority::others_are_back(cluster, disruptions, component, ordinal)?;
    has_room(cluster, component, ordinal)?;
    rebuild::member(cluster, disruptions, storage, (component, ordinal), false).map_err(|why| {
        match why {
            Blocked::PeerBehind { peer, .. } => Blocked::HostsBehind([peer].into_iter().collect()),
            why => why,
        }
    })
}

fn has_peers(catalogue: &Catalogue, ordinal: u32) -> Result<(), Refusal> {
    if let Some(space) = rebuild::space_only_on(catalogue, ordinal) {
        return Err(Refusal::OnlyCopy(space));
    }
    let partitions = catalogue.host(ordinal).into_iter().flat_map(|it| catalogue.partitions_on(it));
    let mut peers = partitions.flat_map(|(_, it)| &it.hosts).map(|index| catalogue.at(*index));
    peers
        .find(|peer| peer.ordinal.is_none())
        .map_or(Ok(()), |it| Err(Refusal::ForeignPeer(it.name())))
}

/// Only storaged can tell how much it holds. metad's catalogue is taken to be small.
fn data_fits(
    cluster: &Cluster<'_>,
    catalogue: &Catalogue,
    component: Component,
    ordinal: u32,
) -> Result<(), Blocked> {
    let wanted = cluster.desired.components[component].claims.iter();
    let new: Vec<_> = wanted.filter(|it| is_data_template(&it.name)).map(|it| it.bytes).collect();
    let old = cluster.objects(component).claims_of(ordinal).filter(|it| is_data_template(it.0));
    let total = |sum: u64, size: u64| sum.saturating_add(size);
    if new.iter().copied().fold(0, total) >= old.map(|(_, it)| it.capacity).fold(0, total) {
        return Ok(());
    }
    let mut data = 0;
    if let Some(host) = catalogue.host(ordinal).filter(|_| component == Storaged) {
        let sizes = cluster.read(Need::Sizes).map(|extra| &extra.sizes);
        for space in catalogue.spaces.iter().filter(|space| space.copies_on(host) > 0) {
            let size = sizes.and_then(|sizes| sizes.get(&(space.id, ordinal)));
            data = total(data, *size.ok_or_else(|| Blocked::SizeUnread(host.name()))?);
        }
    }
    let usable = usable_bytes(&cluster.desired.spec, component, &new);
    match data < usable {
        true => Ok(()),
        false => {
            Err(Refusal::TooSmall { data: format_bytes(data), usable: format_bytes(usable) }.into())
        }
    }
}

/// Where the classes of a component's claims can make volumes.
fn class_reaches<'a>(
    cluster: &Cluster<'a>,
    component: Component,
) -> Result<Vec<&'a NodeSelector>, Refusal> {
    let classes = cluster.read(Need::StorageClasses).and_then(|it| it.storage_classes.as_ref());
    let (classes, mut reaches) = (classes.ok_or(Refusal::CannotCheck)?, Vec::new());
    for template in &cluster.desired.components[component].claims {
        let class = match &template.class {
            Some(name) => classes.get(name),
            None => classes.values().find(|class| class.is_default),
        };
        let name = || template.class.clone().unwrap_or_else(|| "(default)".into());
        reaches.extend(&class.ok_or_else(|| Refusal::NoSuchClass(name()))?.nodes);
    }
    Ok(reaches)
}

/// Whether a node could take the pod and its new volumes, if it has room.
fn is_open(
    cluster: &Cluster<'_>,
    (component, ordinal): (Component, u32),
    reaches: &[&NodeSelector],
    node: &Node,
) -> bool {
    volumes::suits(cluster, component, ordinal, node)
        && !node.draining
        && !node.out_of_service
        && reaches.iter().all(|reach| node.matches(reach))
}

/// A pod that is unchanged fits where it is. For any other the nodes' requests are added up, if the
/// operator may list all pods.
fn has_room(cluster: &Cluster<'_>, component: Component, ordinal: u32) -> Result<(), Blocked> {
    let (desired, reaches) = (cluster.desired, class_reaches(cluster, component)?);
    let own = cluster.pod(component, ordinal).and_then(|pod| cluster.node_of(pod));
    if !cluster.stale[component].contains_key(&ordinal)
        && own.is_some_and(|node| is_open(cluster, (component, ordinal), &reaches, node))
    {
        return Ok(());
    }
    let room = cluster.read(Need::Room).ok_or(Blocked::CatalogueUnknown)?.room.as_deref();
    let Some((room, nodes)) = room.zip(cluster.seen.nodes.as_ref()) else { return Ok(()) };
    let (mut room, pod) = (Room::clone(room), desired.names.pod(component, ordinal));
    room.release(&pod);
    let zones = Vec::from_iter(volumes::fixed_zone(cluster, component, ordinal).map(str::to_owned));
    let peers = cluster.objects(component).pods.iter().filter(|(other, _)| **other != ordinal);
    let peers = peers.filter_map(|(_, peer)| cluster.node_of(peer)).collect();
    let (placement, demand) =
        (&desired.components[component].placement, render::demand(desired, component));
    let bounds = Bounds { zones: &zones, volumes: reaches, peers };
    let placed = room.place(pod, nodes, placement, &demand, &bounds);
    placed.map(drop).map_err(|lack| Refusal::NoNode(lack).into())
}
