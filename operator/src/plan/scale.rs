//! How many replicas each StatefulSet may have now.

use std::collections::BTreeSet;

use nebula_crds::Component;

use super::{Planner, Reason, movement::Storage};
use crate::facts::Membership;

pub(super) fn replicas(
    p: &mut Planner<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
) -> u32 {
    let (objects, wanted) = (p.objects(component), p.wanted(component));
    let current = match &objects.workload {
        Some(workload) => workload.replicas,
        None if component == Component::Storaged => large_enough(p),
        None => 0,
    };
    let leaving: BTreeSet<_> =
        objects.pods.range(wanted..).map(|(ordinal, _)| *ordinal).chain(wanted..current).collect();
    p.say_of(component, leaving, Reason::PodsLeaving);
    if wanted >= current {
        // A pod that starts on a terminating claim loses it, and all that it has taken on, later.
        let blocked = (current..wanted)
            .find(|ordinal| objects.claims_of(*ordinal).any(|(_, claim)| claim.terminating));
        if let Some(ordinal) = blocked {
            p.say(Reason::WaitingForClaims(p.desired.names.pod(component, ordinal)));
        }
        return blocked.unwrap_or(wanted);
    }
    if component != Component::Storaged {
        return wanted;
    }
    let must_stay = |ordinal: &u32| !storage.is_some_and(|storage| storage.is_retired(p, *ordinal));
    let needed = (wanted..current).rfind(must_stay);
    needed.map_or(wanted, |ordinal| ordinal + 1)
}

/// A StatefulSet that is made again must have room for every host that may hold data.
fn large_enough(p: &Planner<'_>) -> u32 {
    let objects = p.objects(Component::Storaged);
    let joined = |ordinal: &&u32| {
        objects
            .main_claim(**ordinal)
            .is_some_and(|(_, claim)| claim.membership == Some(Membership::Joined))
    };
    // The new claim of a rebuilt host has no mark at first.
    let holds_data = |ordinal: &&u32| match p.catalogue() {
        Some(catalogue) => catalogue.host(**ordinal).is_some_and(|host| host.copies > 0),
        None => {
            let name = p.desired.names.pod(Component::Storaged, **ordinal);
            p.seen.status.storaged.hosts.iter().any(|it| it.name == name && it.partitions > 0)
        }
    };
    let pods = objects.pods.iter().filter(|(_, pod)| !pod.terminating).map(|(ordinal, _)| ordinal);
    let holders = objects.claims.keys().filter(|ordinal| joined(ordinal) || holds_data(ordinal));
    holders.chain(pods).max().map_or(0, |last| last + 1)
}
