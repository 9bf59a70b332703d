//! Points out hosts that are spread worse than the spec suggests.

use super::planner::Planner;
use crate::{
    facts::{Catalogue, StorageHost},
    plan::{assess::Zoning, reason::Reason},
};

/// Points out a spread that is worse than it looks.
pub(super) fn review(p: &mut Planner<'_>, zoning: &Zoning) {
    if p.seen.nodes.is_none() {
        p.report(Reason::FeaturesOff("nodes, so leaders do not leave cordoned nodes, lost members are not rebuilt, and running pods are not held to a new placement"));
    }
    let Some(catalogue) = p.catalogue() else { return };
    let hosts_in = |zone: &String| {
        catalogue.ours().filter(|(_, host)| host.named_zone() == Some(zone)).count()
    };
    let counts: Vec<_> = zoning.zones.iter().map(hosts_in).collect();
    if counts.iter().max().zip(counts.iter().min()).is_some_and(|(most, fewest)| *most > fewest + 1)
    {
        p.report(Reason::UnevenZones(
            zoning
                .zones
                .iter()
                .zip(counts)
                .map(|(zone, count)| format!("{count} in {zone}"))
                .collect(),
        ));
    }
    let node = |host: &StorageHost| p.pod_of(host)?.node.as_deref();
    let zone = |host: &StorageHost| p.node_of(p.pod_of(host)?)?.zone();
    let exposures = [exposure(catalogue, "node", node), exposure(catalogue, "zone", zone)];
    exposures.into_iter().flatten().for_each(|reason| p.report(reason));
}

fn exposure<'a>(
    catalogue: &Catalogue,
    unit: &'static str,
    place: impl Fn(&StorageHost) -> Option<&'a str>,
) -> Option<Reason> {
    let places: Vec<_> = catalogue.hosts.iter().map(place).collect();
    let replicated = catalogue
        .spaces
        .iter()
        .filter(|space| space.replica_factor > 1)
        .flat_map(|space| &space.partitions);
    let mut shared = replicated.filter_map(|partition| {
        let of_copies = || partition.hosts.iter().filter_map(|index| places[*index as usize]);
        of_copies().find(|place| {
            of_copies().filter(|other| other == place).count() * 2 > partition.hosts.len()
        })
    });
    let example = shared.next()?.to_owned();
    Some(Reason::MajorityExposed { partitions: shared.count() + 1, unit, example })
}
