//! EnoughHosts: a scale-in begins only if the hosts that stay can take the data.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::{Component::Storaged, format_bytes};

use super::{hold_still, needed_job::NeededJob};
use crate::{
    desired::flags::{reserved_bytes, usable_bytes},
    facts::{Catalogue, Need, Space, StorageHost},
    names::is_data_template,
    plan::{
        assess::{Cluster, by_zone, copies_to_move},
        list::List,
        reason::Reason,
    },
};

/// The proof that the scale-in may go on, with the job that empties the leaving hosts of each space.
pub(crate) struct EnoughHosts {
    drains: BTreeMap<i32, NeededJob>,
}

impl EnoughHosts {
    pub(crate) fn drain_of(&self, space: &Space) -> Option<NeededJob> {
        self.drains.get(&space.id).cloned()
    }
}

/// The error refuses the whole scale-in. What holds up only one space is added to `findings`.
pub(crate) fn check(
    cluster: &Cluster<'_>,
    catalogue: &Catalogue,
    findings: &mut Vec<Reason>,
) -> Result<EnoughHosts, Reason> {
    too_few_hosts(cluster, catalogue).map_or(Ok(()), Err)?;
    if catalogue.ours().any(|(_, host)| cluster.is_leaving(host)) {
        hold_still::no_backup_reads(cluster).map_err(Reason::WaitingForBackup)?;
    }
    let mut drains = BTreeMap::new();
    // A job cannot name a host that is not registered, so the drains wait until it is.
    if catalogue.ours().any(|(_, host)| host.copies > 0 && !host.is_registered()) {
        return Ok(EnoughHosts { drains });
    }
    for space in
        catalogue.spaces.iter().filter(|space| copies_to_move(cluster, catalogue, space) > 0)
    {
        match NeededJob::drain(cluster, catalogue, space) {
            Ok(job) => drop(drains.insert(space.id, job)),
            Err(obstacle) => findings.push(obstacle),
        }
    }
    // Once data moves, sizes count it twice until the next compaction.
    let replicas = i64::from(cluster.wanted(Storaged));
    let mut attempts =
        cluster.seen.status.ledger.spaces.iter().filter_map(|debt| debt.attempt.as_ref());
    let has_begun =
        attempts.any(|attempt| attempt.drains && i64::from(attempt.replicas) == replicas);
    if !drains.is_empty() && !has_begun {
        let mut unknown = Vec::new();
        let refusal = too_little_room(cluster, catalogue, &drains, &mut unknown);
        findings.extend((!unknown.is_empty()).then_some(Reason::SizeUnknown(List(unknown))));
        refusal.map_or(Ok(()), Err)?;
    }
    Ok(EnoughHosts { drains })
}

/// Pods that stay but are Pending do not count and are not awaited: they may need
/// the room of those that leave.
fn too_few_hosts(cluster: &Cluster<'_>, catalogue: &Catalogue) -> Option<Reason> {
    let wanted = cluster.wanted(Storaged);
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
        let unit = if own_zones { "host" } else { "zone" };
        return Some(Reason::TooFewHosts {
            space: space.name.clone(),
            copies: space.replica_factor,
            live: live.len(),
            unit,
            least: None,
        });
    }
    let zone = holders.filter_map(StorageHost::named_zone).find(|zone| !live.contains(zone))?;
    Some(Reason::ZoneWouldEmpty { space: space.name.clone(), zone: zone.into(), least: None })
}

/// Refuses a drain whose data would not fit. It takes a space's partitions to be of one size.
/// Spaces whose size no host told are added to `unknown`.
fn too_little_room(
    cluster: &Cluster<'_>,
    catalogue: &Catalogue,
    drains: &BTreeMap<i32, NeededJob>,
    unknown: &mut Vec<String>,
) -> Option<Reason> {
    let sizes = &cluster.read(Need::Sizes)?.sizes;
    let mut after = BTreeMap::<u32, (u64, bool)>::new();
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
        let drain = drains.get(&space.id);
        let pools = match drain {
            Some(drain) if drain.across_zones() => vec![catalogue.hosts_of(space).collect()],
            _ => by_zone(catalogue, space).into_values().collect::<Vec<_>>(),
        };
        for pool in pools {
            let is_kept = |host: &&&StorageHost| {
                drain.zip(host.ordinal).is_none_or(|(drain, o)| !drain.hosts().contains(&o))
            };
            let total: u32 = pool.iter().map(|host| space.copies_on(host)).sum();
            let share = total.div_ceil(pool.iter().filter(is_kept).count().max(1) as u32);
            for host in pool.iter().filter(is_kept) {
                let copies = if drain.is_some() { share } else { space.copies_on(host) };
                let (bytes, grows) = after.entry(host.index).or_default();
                *bytes = bytes.saturating_add(per_copy.saturating_mul(copies.into()));
                *grows |= copies > space.copies_on(host);
            }
        }
    }
    catalogue.ours().find_map(|(ordinal, host)| {
        let (needed, grows) = after.get(&host.index).copied()?;
        let claims = cluster
            .objects(Storaged)
            .claims_of(ordinal)
            .filter(|(template, _)| is_data_template(template));
        let volumes: Vec<_> = claims.map(|(_, claim)| claim.capacity).collect();
        let capacity: u64 = volumes.iter().sum();
        let reserve =
            reserved_bytes(&cluster.desired.spec, Storaged).saturating_mul(volumes.len() as u64);
        let usable = usable_bytes(&cluster.desired.spec, Storaged, &volumes);
        (grows && capacity > 0 && needed > usable).then(|| Reason::NotEnoughRoom {
            pod: host.name(),
            needed: format_bytes(needed),
            capacity: format_bytes(capacity),
            reserve: format_bytes(reserve),
        })
    })
}
