//! SafeJobs: which hosts a data job must name, so that it neither fails nor hangs metad's planner.

use std::collections::BTreeSet;

use nebula_crds::Attempt;

use super::spin;
use crate::{
    facts::{Catalogue, Space, StorageHost},
    plan::{
        assess::{Cluster, by_zone, copies_to_move},
        reason::Reason,
    },
};

/// A data job that would be safe to submit now. Only this module can make one.
#[derive(Clone, Debug)]
pub(crate) struct NeededJob {
    across_zones: bool,
    hosts: BTreeSet<u32>,
    left: u32,
}

impl NeededJob {
    pub(crate) fn across_zones(&self) -> bool {
        self.across_zones
    }

    /// The ordinals of the hosts to empty.
    pub(crate) fn hosts(&self) -> &BTreeSet<u32> {
        &self.hosts
    }

    /// The copies that must still move.
    pub(crate) fn left(&self) -> u32 {
        self.left
    }

    /// The job that empties the leaving hosts in one space.
    pub(super) fn drain(
        cluster: &Cluster<'_>,
        catalogue: &Catalogue,
        space: &Space,
    ) -> Result<Self, Reason> {
        // metad picks targets without regard to liveness, so a dead host that stays is named too.
        let unusable = |host: &StorageHost| {
            cluster.is_leaving(host) || (host.ordinal.is_some() && !host.online)
        };
        for partition in &space.partitions {
            let copies = || partition.hosts.iter().map(|index| catalogue.at(*index));
            let lacks_majority =
                copies().filter(|host| host.online).count() * 2 <= partition.hosts.len();
            if lacks_majority && copies().any(unusable) {
                let hosts = copies().filter(|host| !host.online).map(StorageHost::name).collect();
                return Err(Reason::DrainBlocked {
                    space: space.name.clone(),
                    partition: partition.id,
                    hosts,
                });
            }
        }
        let left = copies_to_move(cluster, catalogue, space);
        let holder = catalogue
            .hosts_of(space)
            .find(|host| cluster.is_leaving(host) && space.copies_on(host) > 0);

        if holder.is_some_and(|host| !host.own_zone) {
            let mut hosts = BTreeSet::new();
            for members in by_zone(catalogue, space).into_values() {
                // A job fails if it names all hosts of a zone, even empty ones.
                if !members.iter().all(|host| unusable(host)) {
                    hosts.extend(
                        members
                            .iter()
                            .filter(|host| unusable(host))
                            .filter_map(|host| host.ordinal),
                    );
                } else if !members.iter().all(|host| cluster.is_leaving(host)) {
                    hosts.extend(
                        members
                            .iter()
                            .filter(|host| cluster.is_leaving(host))
                            .filter_map(|host| host.ordinal),
                    );
                }
                no_foreign_host_blocks(space, &members, &hosts)?;
            }
            return Ok(Self { across_zones: false, hosts, left });
        }

        let named = catalogue.hosts_of(space).filter(|host| host.own_zone && unusable(host));
        let hosts =
            padded(catalogue, space, named.filter_map(|host| host.ordinal).collect(), |_| true);
        let hosts = hosts.ok_or_else(|| Reason::NoSafeJob(space.name.clone()))?;
        no_foreign_host_blocks(space, &catalogue.hosts_of(space).collect::<Vec<_>>(), &hosts)?;
        Ok(Self { across_zones: true, hosts, left })
    }

    /// The next job toward an even space, or `None` if no safe job can make it more even.
    /// `finished` is our last balance, if it ended well: one that evened out nothing is not repeated.
    pub(crate) fn balance(
        catalogue: &Catalogue,
        space: &Space,
        finished: Option<&Attempt>,
    ) -> Result<Option<Self>, Reason> {
        let zones = by_zone(catalogue, space);
        let counts = |members: &[&StorageHost]| {
            members.iter().map(|host| space.copies_on(host)).collect::<Vec<_>>()
        };
        let totals: Vec<u32> = zones.values().map(|members| counts(members).iter().sum()).collect();
        let across = spin::unevenness(&totals);
        let within: u32 = zones.values().map(|members| spin::unevenness(&counts(members))).sum();
        let moved_nothing = |across_zones: bool, left: u32| {
            finished.is_some_and(|last| {
                last.across_zones == across_zones && i64::from(left) >= last.left.into()
            })
        };

        if across > 0 && !moved_nothing(true, across) && !moved_nothing(false, within) {
            // Naming an empty host is free. With too few of those, the space is nearly even anyway.
            if let Some(hosts) =
                padded(catalogue, space, BTreeSet::new(), |host| space.copies_on(host) == 0)
            {
                no_foreign_host_blocks(
                    space,
                    &catalogue.hosts_of(space).collect::<Vec<_>>(),
                    &hosts,
                )?;
                return Ok(Some(Self { across_zones: true, hosts, left: across }));
            }
        }
        if within == 0 || moved_nothing(false, within) {
            return Ok(None);
        }
        zones
            .values()
            .try_for_each(|members| no_foreign_host_blocks(space, members, &BTreeSet::new()))?;
        Ok(Some(Self { across_zones: false, hosts: BTreeSet::new(), left: within }))
    }
}

/// Names more hosts, lightest first, until the job cannot make the planner spin.
fn padded(
    catalogue: &Catalogue,
    space: &Space,
    mut named: BTreeSet<u32>,
    may_name: impl Fn(&StorageHost) -> bool,
) -> Option<BTreeSet<u32>> {
    let zones = by_zone(catalogue, space);
    let total = (space.partitions.len() * space.replica_factor) as u32;
    let mut padding: Vec<_> =
        catalogue.hosts_of(space).filter(|host| host.own_zone && may_name(host)).collect();
    padding.sort_by_key(|host| (space.copies_on(host), std::cmp::Reverse(host.ordinal)));
    let mut padding = padding.into_iter().filter_map(|host| host.ordinal);
    loop {
        let is_named =
            |host: &&StorageHost| host.ordinal.is_some_and(|ordinal| named.contains(&ordinal));
        let kept = zones.values().filter(|members| !members.iter().any(is_named));
        let kept: Vec<u32> =
            kept.map(|members| members.iter().map(|host| space.copies_on(host)).sum()).collect();
        if spin::is_safe(&kept, total.saturating_sub(kept.iter().sum()), space.replica_factor) {
            return Some(named);
        }
        named.insert(padding.find(|ordinal| !named.contains(ordinal))?);
    }
}

/// OnlyOurs: someone else's host is never named, so if it is dead and due to get data, we must wait.
fn no_foreign_host_blocks(
    space: &Space,
    pool: &[&StorageHost],
    named: &BTreeSet<u32>,
) -> Result<(), Reason> {
    let kept =
        pool.iter().filter(|host| host.ordinal.is_none_or(|ordinal| !named.contains(&ordinal)));
    let share = pool
        .iter()
        .map(|host| space.copies_on(host))
        .sum::<u32>()
        .div_ceil(kept.count().max(1) as u32);
    match pool
        .iter()
        .find(|host| host.ordinal.is_none() && !host.online && space.copies_on(host) < share)
    {
        Some(host) => {
            Err(Reason::ForeignHostOffline { space: space.name.clone(), host: host.name() })
        }
        None => Ok(()),
    }
}
