//! When a space may be created. metad spreads its partitions over every host that is ONLINE, so by
//! DrainFirst and KeepData none of those may be on its way out.

use std::collections::BTreeSet;

use nebula_crds::{Component::Storaged, DeclaredSpace};

use super::{Disruptions, action::Action, hold_still, permit::Permit};
use crate::{
    facts::{Catalogue, Pod},
    plan::{assess::Cluster, blocked::SpaceWait},
};

/// `is_rebuilding` is whether a member is losing its volumes, or is about to.
pub(crate) fn create(
    cluster: &Cluster<'_>,
    catalogue: &Catalogue,
    (disruptions, is_rebuilding): (&Disruptions, bool),
    space: &DeclaredSpace,
) -> Result<Action, SpaceWait> {
    hold_still::no_backup_reads(cluster).map_err(SpaceWait::Backup)?;
    let leaving = catalogue.ours().filter(|(ordinal, host)| {
        host.is_registered()
            && (cluster.is_leaving(host) || cluster.objects(Storaged).loses_claims(*ordinal))
    });
    let leaving = cluster.pod_names(Storaged, leaving.map(|(ordinal, _)| ordinal));
    if !leaving.0.is_empty() {
        return Err(SpaceWait::HostsLeaving(leaving));
    }
    if is_rebuilding || disruptions.affect_members() {
        return Err(SpaceWait::Disruption);
    }
    let awaited: Vec<_> =
        (0..cluster.wanted(Storaged)).filter(|it| is_awaited(cluster, catalogue, *it)).collect();
    if !awaited.is_empty() {
        return Err(SpaceWait::HostsStarting(cluster.pod_names(Storaged, awaited)));
    }
    let online = catalogue.hosts.iter().filter(|host| host.online);
    let zones: BTreeSet<_> = online.filter_map(|host| host.zone.as_ref()).collect();
    if zones.len() < copies(cluster, space) {
        return Err(SpaceWait::TooFew { copies: copies(cluster, space), zones: zones.len() });
    }
    Ok(Action::CreateSpace { space: space.clone(), permit: Permit::grant(cluster) })
}

/// Partitions stay where they are first put, so a host that is starting is worth the wait. After
/// the grace period the space goes without it, unless metad would choose it or refuse the call.
fn is_awaited(cluster: &Cluster<'_>, catalogue: &Catalogue, ordinal: u32) -> bool {
    let host = catalogue.host(ordinal).filter(|host| host.is_registered());
    match host {
        Some(host) if host.online => !cluster.pod_of(host).is_some_and(Pod::daemon_is_up),
        Some(host) if !host.own_zone => true,
        _ => !cluster.is_overdue(("awaited by a space", ordinal)),
    }
}

fn copies(cluster: &Cluster<'_>, space: &DeclaredSpace) -> usize {
    let default = cluster.desired.spec.config(nebula_crds::Component::Metad);
    let default = default.get("default_replica_factor").and_then(|it| it.parse().ok());
    space.replica_factor.or(default).map_or(1, |copies| copies.unsigned_abs() as usize)
}
