//! Restarts running pods: metad with its leader last, then storaged, then graphd, one at a time.

use nebula_crds::Component::{self, Graphd, Metad, Storaged};

use super::{
    Action, Planner, PodRef, Reason, Why, last_copy, leaders, movement::Storage, template,
};
use crate::facts::{Catalogue, Need, Pod, StorageHost};

/// What a restart waits for.
pub(super) type Wait = String;

pub(super) fn restart_next(p: &mut Planner<'_>, storage: Option<&Storage<'_>>) {
    if let Some(storage) = storage.filter(|_| !p.plan.stale[Storaged].is_empty()) {
        warn_of_thin_spaces(p, storage.catalogue);
    }
    let mut earlier = None;
    for component in Component::ALL {
        let due: Vec<_> = p.plan.stale[component].keys().copied().collect();
        let kept: Vec<_> = due.iter().copied().filter(|o| must_stay(p, component, *o)).collect();
        if !due.is_empty() {
            let outcome = match earlier {
                Some(earlier) => Err(format!("{earlier} goes first")),
                None => restart_one(p, component, storage, &kept),
            };
            let step = outcome.unwrap_or_else(|wait| wait);
            p.say(Reason::Restarting { component, left: due.len(), step });
        }
        // A pod that waits for a person holds up no other component, unless the version changes:
        // a newer daemon must not get ahead of the ones that it depends on.
        let version = p.desired.spec.pods(component).version();
        let holds_up = |ordinal: &u32| {
            !kept.contains(ordinal)
                || p.pod(component, *ordinal).is_some_and(|pod| pod.revision.version != version)
        };
        if due.iter().any(holds_up) || is_coming_back(p, component) {
            earlier = earlier.or(Some(component));
        }
    }
}

/// Whether only a person can make it safe to stop this pod.
fn must_stay(p: &mut Planner<'_>, component: Component, ordinal: u32) -> bool {
    p.pod(component, ordinal).is_some_and(|pod| !pod.terminating)
        && (!last_copy::can_come_back(p, component, ordinal)
            || p.holds_deleted_data(component, ordinal)
            || (others_are_back(p, component, ordinal).is_ok()
                && last_copy::is_on_temporary_storage(p, component, ordinal)))
}

/// Whether a member's replacement is still on its way.
fn is_coming_back(p: &Planner<'_>, component: Component) -> bool {
    (0..p.wanted(component)).filter(|ordinal| p.is_member(component, *ordinal)).any(|ordinal| {
        p.pod(component, ordinal).is_none_or(|pod| {
            !pod.is_up() && p.since(pod.created) < p.desired.spec.pending_grace_period()
        })
    })
}

fn restart_one(
    p: &mut Planner<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
    kept: &[u32],
) -> Result<String, Wait> {
    let trying = template::on_trial(p, component);
    if !trying.is_empty() {
        return Err(format!(
            "{} must be ready on the new template first",
            p.pod_names(component, trying.iter().map(|(o, _)| *o))
        ));
    }
    if !template::is_in_force(p, component) {
        return Err("the new template is not in force".into());
    }
    let (ordinal, pod, why) = next(p, component, kept).ok_or("they are being replaced")?;
    let name = p.desired.names.pod(component, ordinal);
    if p.holds_deleted_data(component, ordinal) {
        return Err(format!("{name} would lose its data, as its claim is deleted"));
    }
    others_are_back(p, component, ordinal)?;
    if !last_copy::can_come_back(p, component, ordinal) {
        return Err(format!("{name} cannot move"));
    }

    // With no metad up there is no majority to keep, and the restart may be the cure.
    let nothing_to_lose = component == Metad
        && !p.objects(Metad).pods.values().any(|pod| pod.ready || pod.daemon_is_up());
    if component != Graphd && !nothing_to_lose {
        let storage = storage.ok_or("metad must be read and trusted first")?;
        let catalogue = storage.catalogue;
        if storage.moving {
            return Err("data must stop moving first".into());
        }
        if component == Storaged {
            may_lose_storaged(p, catalogue, ordinal)?;
        } else if !other_metads_are_caught_up(p, ordinal) {
            return Err("the other metads must catch up first".into());
        }
    }
    if !last_copy::allows_stop(p, component, ordinal) {
        return Err(format!("{name} would lose its data"));
    }
    // When several pods are not Ready, as with a failing sidecar in each, the budget lets none of
    // them go. Raft has shown that this one can be spared, so it is taken out of the budget first.
    let target = PodRef::to(component, ordinal, pod);
    let unlabel = (!pod.ready && pod.caught_up.is_some())
        .then(|| Action::MarkCaughtUp { pod: target.clone(), since: None });
    p.act_in_order(unlabel.into_iter().chain([Action::EvictPod { pod: target, why }]));
    Ok(format!("{name} is next, as {why}"))
}

/// A pod that is not ready goes first, and the meta leader last so that there is one election.
/// One of `kept` is chosen only when no other is left.
fn next<'a>(p: &Planner<'a>, component: Component, kept: &[u32]) -> Option<(u32, &'a Pod, Why)> {
    let leader = p.catalogue().filter(|_| component == Metad).map(|catalogue| catalogue.leader);
    let stale = p
        .staying_pods(component)
        .filter_map(|(o, pod)| Some((o, pod, *p.plan.stale[component].get(&o)?)));
    let running = stale
        .filter(|(ordinal, pod, _)| pod.running_since().is_some() && !p.stops(component, *ordinal));
    running.max_by_key(|(ordinal, pod, _)| {
        (!kept.contains(ordinal), !pod.ready, Some(*ordinal) != leader, *ordinal)
    })
}

/// One at a time: every other pod that counts must run, and be ready unless it is itself still due.
fn others_are_back(p: &Planner<'_>, component: Component, target: u32) -> Result<(), Wait> {
    let is_away = |ordinal: &u32| match p.pod(component, *ordinal) {
        Some(pod) if pod.terminating || p.stops(component, *ordinal) => true,
        // A new pod that finds no room has never served, and must not hold up the rest for ever.
        Some(pod) if pod.node.is_none() && !p.is_member(component, *ordinal) => false,
        Some(pod) if p.plan.stale[component].contains_key(ordinal) => pod.running_since().is_none(),
        Some(pod) => !pod.is_up(),
        None => component == Graphd || p.is_member(component, *ordinal),
    };
    // The budget counts a leaving host until it is dropped, and would refuse the eviction.
    let hosts =
        p.catalogue().filter(|_| component == Storaged).into_iter().flat_map(|it| it.ours());
    let leaving = hosts.filter(|(_, host)| host.is_registered() && p.is_leaving(host));
    let all = (0..p.wanted(component)).chain(leaving.map(|(ordinal, _)| ordinal));
    let away = p.pod_names(component, all.filter(|ordinal| *ordinal != target).filter(is_away));
    if away.0.is_empty() { Ok(()) } else { Err(format!("{away} must be ready first")) }
}

/// KeepMajority, for metad.
pub(super) fn other_metads_are_caught_up(p: &mut Planner<'_>, target: u32) -> bool {
    let Some(extra) = p.read(Need::Raft) else { return false };
    (0..p.wanted(Metad)).filter(|ordinal| *ordinal != target).all(|ordinal| {
        extra.raft.metad_caught_up(ordinal)
            && p.pod(Metad, ordinal).is_some_and(|pod| !pod.terminating)
    })
}

/// KeepMajority, for storaged: Ready and ONLINE prove nothing, so raft is asked. Then the host
/// hands over what it leads, for it would not do so on SIGTERM.
pub(super) fn may_lose_storaged(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    ordinal: u32,
) -> Result<(), Wait> {
    let Some(host) = catalogue.host(ordinal).filter(|host| host.copies > 0) else { return Ok(()) };
    let raft = &p.read(Need::Raft).ok_or("raft must be read first")?.raft;
    let mut behind = raft.hosts_behind(catalogue);
    let stopping = catalogue
        .hosts
        .iter()
        .filter(|other| other.copies > 0 && p.pod_of(other).is_some_and(|pod| pod.terminating));
    behind.extend(stopping.map(|other| other.index));
    behind.remove(&host.index);
    // Someone else's host cannot be asked. It blocks only a partition whose majority would need it.
    let needs = |index: &u32| {
        catalogue.partitions_on(host).any(|(_, partition)| {
            let others = partition
                .hosts
                .iter()
                .filter(|other| **other != host.index && !behind.contains(other));
            partition.hosts.contains(index) && others.count() * 2 <= partition.hosts.len()
        })
    };
    let (ours, foreign): (Vec<_>, Vec<_>) =
        behind.iter().map(|index| catalogue.at(*index)).partition(|other| other.ordinal.is_some());
    let blocking: super::List = ours.into_iter().map(StorageHost::name).collect();
    if !blocking.0.is_empty() {
        return Err(format!("{blocking} must catch up first"));
    }

    if let Some(other) = foreign.into_iter().find(|other| needs(&other.index)) {
        p.say(Reason::ForeignHostUnchecked { pod: host.name(), host: other.name() });
        return Err(format!("{} cannot be checked", other.name()));
    }

    if p.desired.spec.storaged.enable_force_update == Some(true)
        || !p.pod_of(host).is_some_and(Pod::daemon_is_up)
    {
        return Ok(());
    }
    let unanswered = || format!("{} must say what it leads first", host.name());
    let led = p
        .read(Need::Led(ordinal))
        .and_then(|extra| extra.led.get(&ordinal))
        .ok_or_else(unanswered)?;
    let replicated = catalogue
        .partitions_on(host)
        .filter(|(space, p)| p.hosts.len() > 1 && led.contains(&(space.id, p.id)));
    let replicated: Vec<_> = replicated.collect();
    if replicated.is_empty() {
        return Ok(());
    }
    leaders::hand_over(p, catalogue, raft, ordinal, &replicated, &[]);
    Err(format!("{} hands over its leaders first", host.name()))
}

fn warn_of_thin_spaces(p: &mut Planner<'_>, catalogue: &Catalogue) {
    let thin: super::List = catalogue
        .spaces
        .iter()
        .filter(|space| space.replica_factor < 3)
        .map(|space| format!("space `{}`", space.name))
        .collect();
    if !thin.0.is_empty() {
        p.say(Reason::RestartInterrupts(thin));
    }
}
