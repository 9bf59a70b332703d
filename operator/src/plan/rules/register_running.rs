//! RegisterRunning: a host is registered when its container runs.
//!
//! A registered host that never starts breaks jobs and `CREATE SPACE`. Waiting for readiness would be
//! for ever, because storaged opens no port until it is registered.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::Component::Storaged;

use super::{action::Action, permit::Permit, safe_jobs::HostsMayChange};
use crate::{facts::Catalogue, plan::assess::Cluster};

/// The unregistered hosts that should be registered, by ordinal.
pub(crate) fn due(cluster: &Cluster<'_>, catalogue: &Catalogue) -> BTreeSet<u32> {
    let running = cluster.staying_pods(Storaged).filter(|(_, pod)| pod.running_since().is_some());
    let mut due: BTreeSet<_> = running
        .map(|(ordinal, _)| ordinal)
        .filter(|it| !cluster.objects(Storaged).loses_claims(*it))
        .collect();
    // A move can land on a host after its drop. Only a registered host can be drained.
    due.extend(catalogue.ours().filter(|(_, host)| host.copies > 0).map(|(ordinal, _)| ordinal));
    due.retain(|ordinal| !catalogue.is_registered(*ordinal));
    due
}

/// Registers those of `zones` that are due, each in the zone given for it.
pub(crate) fn register(
    cluster: &Cluster<'_>,
    catalogue: &Catalogue,
    _: &HostsMayChange,
    mut zones: BTreeMap<u32, Option<String>>,
) -> BTreeMap<u32, Action> {
    let register = |ordinal| {
        let zone = zones.remove(&ordinal)?;
        Some((ordinal, Action::RegisterHost { ordinal, zone, permit: Permit::grant(cluster) }))
    };
    due(cluster, catalogue).into_iter().filter_map(register).collect()
}
