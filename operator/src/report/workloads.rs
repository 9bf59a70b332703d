//! Components and hosts, in the official operator's status fields and ours.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nebula_crds::{
    Component, ComponentStatus, HostStatus, ProvisionedVolume, SpaceStatus, StoragedStatus,
    VolumeStatus, WorkloadStatus, format_bytes,
};

use crate::{
    desired::Desired,
    facts::{Catalogue, Observed, Space, StorageHost, stored_time},
    names::label,
    plan::{Plan, Reason},
};

pub(super) fn component(
    desired: &Desired,
    seen: &Observed,
    plan: &Plan,
    component: Component,
    stored: &ComponentStatus,
) -> ComponentStatus {
    let (objects, wanted) = (&seen.objects.components[component], &desired.components[component]);
    let count = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    let stale = &plan.stale[component];
    let ready = objects.pods.values().filter(|pod| pod.is_up()).count();
    let revision = |hash: &str| format!("{}-{hash}", desired.names.workload(component));

    let workload = objects.workload.as_ref().map(|live| {
        let oldest = stale
            .keys()
            .find_map(|ordinal| objects.pods.get(ordinal))
            .map(|pod| &pod.revision.restart_hash);
        let updated = objects.pods.len() - stale.len();
        WorkloadStatus {
            observed_generation: live.generation,
            replicas: count(objects.pods.len()),
            ready_replicas: count(ready),
            available_replicas: count(ready),
            updated_replicas: count(updated),
            current_replicas: count(if stale.is_empty() { updated } else { stale.len() }),
            current_revision: match oldest {
                Some(hash) if *hash == wanted.restart_hash => revision("restarting"),
                oldest => revision(oldest.unwrap_or(&wanted.restart_hash)),
            },
            update_revision: revision(&wanted.restart_hash),
        }
    });

    let says = |test: fn(&Reason) -> bool| {
        component == Component::Storaged && plan.reasons.iter().any(test)
    };
    let was_running = stored.phase.as_deref().is_none_or(|phase| phase == "Running");
    let replicas = objects.workload.as_ref().map_or(wanted.replicas, |live| live.replicas);
    let goal = desired.spec.replicas(component);
    let phase = if desired.spec.suspend == Some(true) {
        "Suspend"
    } else if replicas > goal
        || says(|reason| matches!(reason, Reason::Draining { .. } | Reason::Unregistering(_)))
    {
        "ScaleIn"
    } else if !stale.is_empty() {
        "Update"
    } else if replicas < goal || says(|reason| matches!(reason, Reason::Balancing { .. })) {
        "ScaleOut"
    } else if ready < wanted.replicas as usize && !was_running {
        stored.phase.as_deref().unwrap_or_default()
    } else {
        "Running"
    };

    // Status keeps the version that last ran. Otherwise correcting a tag that never started could
    // be refused as a downgrade.
    let running = objects
        .pods
        .iter()
        .filter(|(_, pod)| pod.ready)
        .max_by_key(|(ordinal, _)| !stale.contains_key(ordinal));
    ComponentStatus {
        version: running
            .map(|(_, pod)| pod.revision.version.clone())
            .or_else(|| stored.version.clone()),
        phase: Some(phase.to_owned()),
        selector: Some(format!("{},{}={component}", desired.names.selector(), label::COMPONENT)),
        workload,
        volume: volumes(desired, seen, component),
    }
}

fn volumes(desired: &Desired, seen: &Observed, component: Component) -> Option<VolumeStatus> {
    let (objects, wanted) = (&seen.objects.components[component], &desired.components[component]);
    let mut status = VolumeStatus { provisioned_done: true, ..VolumeStatus::default() };
    for (ordinal, template) in
        (0..wanted.replicas).flat_map(|ordinal| wanted.claims.iter().map(move |t| (ordinal, t)))
    {
        let claim = objects.claims.get(&ordinal).and_then(|claims| claims.get(&template.name));
        status.provisioned_done &= claim.is_some_and(|claim| claim.capacity >= template.bytes);
        if let Some((claim, volume)) = claim.and_then(|claim| Some((claim, claim.volume.clone()?)))
        {
            let volume = ProvisionedVolume {
                volume_name: volume,
                storage_class: claim.class.clone().unwrap_or_else(|| "default".into()),
                capacity: format_bytes(claim.capacity),
            };
            status
                .provisioned_volumes
                .insert(desired.names.claim(&template.name, component, ordinal), volume);
        }
    }
    (!wanted.claims.is_empty()).then_some(status)
}

/// Leaders move by themselves, so a change in their counts alone is written at most once a minute.
pub(super) fn hosts(seen: &Observed, stored: &StoragedStatus) -> (Vec<HostStatus>, Option<Time>) {
    let as_stored = || (stored.hosts.clone(), stored.leaders_counted_at.clone());
    let Ok(catalogue) = &seen.meta else { return as_stored() };
    let mut hosts: Vec<_> = listed(catalogue).into_iter().map(host).collect();

    let stored_leaders = |host: &HostStatus| {
        stored.hosts.iter().find(|old| old.name == host.name).map_or(0, |old| old.leaders)
    };
    if hosts.iter().all(|host| host.leaders == stored_leaders(host)) {
        return (hosts, stored.leaders_counted_at.clone());
    }
    let is_recent = |at: &Time| seen.now.duration_since(at.0) < SignedDuration::from_mins(1);
    if stored.leaders_counted_at.as_ref().is_some_and(is_recent) {
        hosts.iter_mut().for_each(|host| host.leaders = stored_leaders(host));
        return (hosts, stored.leaders_counted_at.clone());
    }
    (hosts, Some(stored_time(seen.now)))
}

/// The hosts that status shows, in its order.
fn listed(catalogue: &Catalogue) -> Vec<&StorageHost> {
    let mut known: Vec<_> =
        catalogue.hosts.iter().filter(|host| host.is_registered() || host.copies > 0).collect();
    known.sort_by_key(|host| {
        (host.ordinal.is_none(), host.ordinal, &host.address.name, host.address.port)
    });
    known
}

pub(super) fn spaces(catalogue: &Catalogue) -> Vec<SpaceStatus> {
    let hosts = listed(catalogue);
    let space = |space: &Space| {
        let copies = |host: &&StorageHost| {
            let is_inside = host.zone.as_ref().is_some_and(|zone| space.zones.contains(zone));
            Some(space.copies_on(host)).filter(|copies| is_inside || *copies > 0)
        };
        SpaceStatus {
            id: space.id,
            name: space.name.clone(),
            replica_factor: space.replica_factor.try_into().unwrap_or(i32::MAX),
            partitions: space.partitions.len().try_into().unwrap_or(i32::MAX),
            copies: SpaceStatus::write_copies(&hosts.iter().map(copies).collect::<Vec<_>>()),
        }
    };
    let mut spaces: Vec<_> = catalogue.spaces.iter().map(space).collect();
    spaces.sort_by_key(|space| space.id);
    spaces
}

fn host(host: &StorageHost) -> HostStatus {
    let state = match (host.is_registered(), host.online) {
        (false, _) => "UNREGISTERED",
        (true, true) => "ONLINE",
        (true, false) => "OFFLINE",
    };
    HostStatus {
        name: host.name(),
        state: state.into(),
        zone: host.named_zone().map(str::to_owned),
        partitions: host.copies.try_into().unwrap_or(i32::MAX),
        leaders: host.leads.try_into().unwrap_or(i32::MAX),
    }
}
