//! Keeps the operator from stopping a pod whose data would go with it, or that could not come back.

use nebula_crds::Component::{self, Graphd, Metad, Storaged};

use super::{Planner, Reason, stale};
use crate::facts::{Catalogue, Need, StorageHost};

/// Whether the pod may be stopped. If not, status says why.
pub(super) fn allows_stop(p: &mut Planner<'_>, component: Component, ordinal: u32) -> bool {
    let is_last = is_on_temporary_storage(p, component, ordinal);
    p.say_of(component, is_last.then_some(ordinal), Reason::RestartWouldLoseData);
    // `ClaimsTerminating` is reported whether or not a restart is due.
    !is_last && can_come_back(p, component, ordinal) && !p.holds_deleted_data(component, ordinal)
}

/// Whether some node suits both the placement and the pod's volumes. Whatever the cause of the
/// restart, the replacement gets the spec's placement.
pub(super) fn can_come_back(p: &mut Planner<'_>, component: Component, ordinal: u32) -> bool {
    let placed = p.pod(component, ordinal).filter(|pod| pod.node.is_some());
    if placed.is_none_or(|pod| stale::sits_well(p, component, ordinal, pod)) {
        return true;
    }
    let (Some(extra), Some(nodes)) = (p.read(Need::Volumes), &p.seen.nodes) else { return false };
    let volumes =
        p.objects(component).claims_of(ordinal).filter_map(|(_, claim)| claim.volume.as_ref());
    let reaches: Vec<_> =
        volumes.filter_map(|volume| extra.volumes.get(volume)?.as_ref()).collect();
    let zone = p
        .catalogue()
        .filter(|_| component == Storaged)
        .and_then(|catalogue| catalogue.host(ordinal)?.named_zone());
    let has_a_node = nodes.values().any(|node| {
        node.suits(&p.desired.components[component].placement)
            && reaches.iter().all(|reach| node.matches(reach))
            && zone.is_none_or(|zone| node.zone() == Some(zone))
    });
    if !has_a_node {
        p.say(Reason::VolumeCannotMove(p.desired.names.pod(component, ordinal)));
    }
    has_a_node
}

/// Whether the pod has no lasting data volume, and may hold the last copy of something.
pub(super) fn is_on_temporary_storage(p: &Planner<'_>, component: Component, ordinal: u32) -> bool {
    if !p.pod(component, ordinal).is_some_and(|pod| pod.temporary_data && pod.has_run) {
        return false;
    }
    match (component, p.catalogue()) {
        (Graphd, _) => false,
        // A catalogue without hosts has no spaces either. An empty metad votes, so the catalogue is
        // safe only while all the others have it.
        (Metad, catalogue) => {
            let has_hosts = catalogue.map_or(p.seen.status.storaged.hosts_added, |catalogue| {
                catalogue.hosts.iter().any(StorageHost::is_registered)
            });
            let mut others = (0..p.wanted(Metad)).filter(|other| *other != ordinal);
            has_hosts
                && (p.wanted(Metad) == 1 || !others.all(|other| keeps_its_copy(p, Metad, other)))
        }
        (Storaged, Some(catalogue)) => {
            catalogue.host(ordinal).is_some_and(|host| has_a_last_copy(p, catalogue, host))
        }
        (Storaged, None) => p.seen.status.storaged.hosts_added,
    }
}

fn has_a_last_copy(p: &Planner<'_>, catalogue: &Catalogue, host: &StorageHost) -> bool {
    let keeps_copy = |other: &StorageHost| {
        other.index != host.index
            && other.ordinal.map_or(other.online, |ordinal| keeps_its_copy(p, Storaged, ordinal))
    };
    let mut partitions = catalogue.partitions_on(host);
    partitions.any(|(_, it)| !it.hosts.iter().any(|index| keeps_copy(catalogue.at(*index))))
}

/// Whether a member was seen caught up in its present run, and is not being stopped.
fn keeps_its_copy(p: &Planner<'_>, component: Component, ordinal: u32) -> bool {
    p.pod(component, ordinal).is_some_and(|pod| {
        let start = pod.running_since().map(|since| since.as_second());
        pod.daemon_is_up() && pod.caught_up == start && !p.stops(component, ordinal)
    })
}
