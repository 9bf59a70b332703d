//! Whether leaving hosts can be emptied, and by which job.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::{Component::Storaged, format_bytes};

use super::{Planner, Reason, spin};
use crate::{
    facts::{Catalogue, Need, Space, StorageHost},
    names::is_data_template,
    render::flags::reserved_bytes,
};

/// A data job that would be safe to submit now.
#[derive(Clone, Debug)]
pub(super) struct Wish {
    pub(super) across_zones: bool,
    /// Ordinals of the hosts to name.
    pub(super) hosts: BTreeSet<u32>,
    /// The copies that must still move.
    pub(super) left: u32,
}

pub(super) fn copies_to_move(p: &Planner<'_>, catalogue: &Catalogue, space: &Space) -> u32 {
    catalogue
        .ours()
        .filter(|(_, host)| p.is_leaving(host))
        .map(|(_, host)| space.copies_on(host))
        .sum()
}

/// A space's registered hosts, by zone.
pub(super) fn by_zone<'a>(
    catalogue: &'a Catalogue,
    space: &'a Space,
) -> BTreeMap<&'a str, Vec<&'a StorageHost>> {
    let mut zones: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for host in catalogue.hosts_of(space) {
        zones.entry(host.zone.as_deref().unwrap_or_default()).or_default().push(host);
    }
    zones
}

/// EnoughHosts. Pods that stay but are Pending do not count and are not awaited: they may need
/// the room of those that leave.
pub(super) fn too_few_hosts(p: &Planner<'_>, catalogue: &Catalogue) -> Option<Reason> {
    let wanted = p.wanted(Storaged);
    let falls_short = |replicas: u32| {
        catalogue.spaces.iter().find_map(|space| shortfall(catalogue, space, replicas))
    };
    let mut refusal = falls_short(wanted)?;
    let counts = catalogue.ours().map(|(ordinal, _)| ordinal + 1).filter(|count| *count > wanted);
    if let Reason::TooFewHosts { least, .. } | Reason::ZoneWouldEmpty { least, .. } = &mut refusal {
        *least = counts.into_iter().find(|count| falls_short(*count).is_none());
    }
    Some(refusal)
}

fn shortfall(catalogue: &Catalogue, space: &Space, replicas: u32) -> Option<Reason> {
    let leaves = |host: &StorageHost| host.ordinal.is_some_and(|ordinal| ordinal >= replicas);
    let holds = |host: &&StorageHost| leaves(host) && space.copies_on(host) > 0;
    let mut holders = catalogue.hosts.iter().filter(holds).peekable();
    let own_zones = holders.peek()?.named_zone().is_none();
    let live: BTreeSet<_> = catalogue
        .hosts_of(space)
        .filter(|host| host.online && !leaves(host))
        .filter_map(|host| host.zone.as_deref())
        .collect();
    if live.len() < space.replica_factor {
        let units = if own_zones { "hosts" } else { "zones" };
        return Some(Reason::TooFewHosts {
            space: space.name.clone(),
            copies: space.replica_factor,
            live: live.len(),
            units,
            least: None,
        });
    }
    let zone = holders.filter_map(StorageHost::named_zone).find(|zone| !live.contains(zone))?;
    Some(Reason::ZoneWouldEmpty { space: space.name.clone(), zone: zone.into(), least: None })
}

/// The job that empties the leaving hosts in one space.
pub(super) fn wish(p: &Planner<'_>, catalogue: &Catalogue, space: &Space) -> Result<Wish, Reason> {
    // metad picks targets without regard to liveness, so a dead host that stays is named too.
    let unusable =
        |host: &StorageHost| p.is_leaving(host) || (host.ordinal.is_some() && !host.online);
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
    let left = copies_to_move(p, catalogue, space);
    let holder =
        catalogue.hosts_of(space).find(|host| p.is_leaving(host) && space.copies_on(host) > 0);

    if holder.is_some_and(|host| !host.own_zone) {
        let mut hosts = BTreeSet::new();
        for members in by_zone(catalogue, space).into_values() {
            // A job fails if it names all hosts of a zone, even empty ones.
            if !members.iter().all(|host| unusable(host)) {
                hosts.extend(
                    members.iter().filter(|host| unusable(host)).filter_map(|host| host.ordinal),
                );
            } else if !members.iter().all(|host| p.is_leaving(host)) {
                hosts.extend(
                    members
                        .iter()
                        .filter(|host| p.is_leaving(host))
                        .filter_map(|host| host.ordinal),
                );
            }
            no_foreign_host_blocks(space, &members, &hosts)?;
        }
        return Ok(Wish { across_zones: false, hosts, left });
    }

    let named = catalogue.hosts_of(space).filter(|host| host.own_zone && unusable(host));
    let hosts = padded(catalogue, space, named.filter_map(|host| host.ordinal).collect(), |_| true);
    let hosts = hosts.ok_or_else(|| Reason::NoSafeJob(space.name.clone()))?;
    no_foreign_host_blocks(space, &catalogue.hosts_of(space).collect::<Vec<_>>(), &hosts)?;
    Ok(Wish { across_zones: true, hosts, left })
}

/// SafeJobs: names more hosts, lightest first, until the job cannot make the planner spin.
pub(super) fn padded(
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
pub(super) fn no_foreign_host_blocks(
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

/// Refuses a drain whose data would not fit. It takes a space's partitions to be of one size.
pub(super) fn too_little_room(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    wishes: &BTreeMap<i32, Wish>,
) -> Option<Reason> {
    let sizes = &p.read(Need::Sizes)?.sizes;
    let (mut after, mut unknown) = (BTreeMap::<u32, (u64, bool)>::new(), Vec::new());
    for space in &catalogue.spaces {
        let measured = catalogue.ours().filter_map(|(ordinal, host)| {
            Some((*sizes.get(&(space.id, ordinal))?, space.copies_on(host)))
        });
        let (bytes, copies) =
            measured.fold((0u64, 0), |sum, one| (sum.0.saturating_add(one.0), sum.1 + one.1));
        let Some(per_copy) = bytes.checked_div(copies.into()) else {
            unknown.push(format!("space `{}`", space.name));
            continue;
        };
        let wish = wishes.get(&space.id);
        let pools = match wish {
            Some(wish) if wish.across_zones => vec![catalogue.hosts_of(space).collect()],
            _ => by_zone(catalogue, space).into_values().collect::<Vec<_>>(),
        };
        for pool in pools {
            let is_kept = |host: &&&StorageHost| {
                wish.zip(host.ordinal).is_none_or(|(wish, o)| !wish.hosts.contains(&o))
            };
            let total: u32 = pool.iter().map(|host| space.copies_on(host)).sum();
            let share = total.div_ceil(pool.iter().filter(is_kept).count().max(1) as u32);
            for host in pool.iter().filter(is_kept) {
                let copies = if wish.is_some() { share } else { space.copies_on(host) };
                let (bytes, grows) = after.entry(host.index).or_default();
                *bytes = bytes.saturating_add(per_copy.saturating_mul(copies.into()));
                *grows |= copies > space.copies_on(host);
            }
        }
    }
    if !unknown.is_empty() {
        p.say(Reason::SizeUnknown(super::List(unknown)));
    }
    catalogue.ours().find_map(|(ordinal, host)| {
        let (needed, grows) = after.get(&host.index).copied()?;
        let claims = p
            .objects(Storaged)
            .claims_of(ordinal)
            .filter(|(template, _)| is_data_template(template));
        let volumes: Vec<_> = claims.map(|(_, claim)| claim.capacity).collect();
        let capacity: u64 = volumes.iter().sum();
        // storaged refuses writes once a volume has less than its reserve left.
        let reserve =
            reserved_bytes(&p.desired.spec, Storaged).saturating_mul(volumes.len() as u64);
        let usable = (capacity - capacity / 10).saturating_sub(reserve);
        (grows && capacity > 0 && needed > usable).then(|| Reason::NotEnoughRoom {
            pod: host.name(),
            needed: format_bytes(needed),
            capacity: format_bytes(capacity),
            reserve: format_bytes(reserve),
        })
    })
}
