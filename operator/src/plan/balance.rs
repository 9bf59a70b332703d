//! Spreads data over hosts that are new, or that we emptied and that stay after all.
//!
//! That is owed because of what happened, never because a host is empty: a small space leaves
//! some empty for good, and a person may have emptied one on purpose.

use std::collections::BTreeSet;

use nebula_crds::{Attempt, Component::Storaged};

use super::{
    Planner, Reason,
    drain::{Wish, by_zone, no_foreign_host_blocks, padded},
    spin,
};
use crate::facts::{Catalogue, Space, StorageHost};

/// Why no balance may start now.
pub(super) fn obstacle(p: &mut Planner<'_>, catalogue: &Catalogue) -> Option<Reason> {
    let waits = |what: &str, ordinals: Vec<u32>, p: &Planner<'_>| {
        (!ordinals.is_empty())
            .then(|| Reason::BalanceWaits(format!("{} {what}", p.pod_names(Storaged, ordinals))))
    };
    let unregistered = (0..p.wanted(Storaged)).filter(|ordinal| !catalogue.is_registered(*ordinal));
    let awaited: Vec<_> =
        unregistered.collect::<Vec<_>>().into_iter().filter(|o| !is_given_up(p, *o)).collect();
    let hosts = || catalogue.ours().filter(|(_, host)| host.is_registered());
    let leaving =
        hosts().filter(|(_, host)| p.is_leaving(host)).map(|(ordinal, _)| ordinal).collect();
    let offline = hosts().filter(|(_, host)| !host.online).map(|(ordinal, _)| ordinal).collect();
    // A balance would fill a leaving host again.
    waits("to leave", leaving, p)
        .or_else(|| waits("to run, or for spec.storaged.pendingGracePeriod to pass", awaited, p))
        .or_else(|| waits("to be ONLINE", offline, p))
        .or_else(|| waits("to leave a node that is being drained", on_draining_nodes(p), p))
}

/// Whether a new pod has been Pending for so long that the others should not wait for it.
fn is_given_up(p: &mut Planner<'_>, ordinal: u32) -> bool {
    match p.pod(Storaged, ordinal) {
        Some(pod) if pod.running_since().is_some() => false,
        Some(pod) => p.since(pod.created) >= p.desired.spec.pending_grace_period(),
        None => p.is_overdue(("missing", Storaged, ordinal)),
    }
}

pub(super) fn on_draining_nodes(p: &Planner<'_>) -> Vec<u32> {
    let pods = p
        .staying_pods(Storaged)
        .filter(|(_, pod)| p.node_of(pod).is_some_and(|node| node.draining));
    pods.map(|(ordinal, _)| ordinal).collect()
}

/// The next job toward an even space, or `None` if no safe job can make it more even.
/// `finished` is our last balance, if it ended well: one that evened out nothing is not repeated.
pub(super) fn wish(
    catalogue: &Catalogue,
    space: &Space,
    finished: Option<&Attempt>,
) -> Result<Option<Wish>, Reason> {
    let zones = by_zone(catalogue, space);
    let counts = |members: &[&StorageHost]| {
        members.iter().map(|host| space.copies_on(host)).collect::<Vec<_>>()
    };
    let totals: Vec<u32> = zones.values().map(|members| counts(members).iter().sum()).collect();
    let across = spin::unevenness(&totals);
    let within: u32 = zones.values().map(|members| spin::unevenness(&counts(members))).sum();
    let was_fruitless = |across_zones: bool, left: u32| {
        finished.is_some_and(|last| {
            last.across_zones == across_zones && i64::from(left) >= last.left.into()
        })
    };

    if across > 0 && !was_fruitless(true, across) && !was_fruitless(false, within) {
        // Naming an empty host is free. With too few of those, the space is nearly even anyway.
        if let Some(hosts) =
            padded(catalogue, space, BTreeSet::new(), |host| space.copies_on(host) == 0)
        {
            no_foreign_host_blocks(space, &catalogue.hosts_of(space).collect::<Vec<_>>(), &hosts)?;
            return Ok(Some(Wish { across_zones: true, hosts, left: across }));
        }
    }
    if within == 0 || was_fruitless(false, within) {
        return Ok(None);
    }
    zones
        .values()
        .try_for_each(|members| no_foreign_host_blocks(space, members, &BTreeSet::new()))?;
    Ok(Some(Wish { across_zones: false, hosts: BTreeSet::new(), left: within }))
}
