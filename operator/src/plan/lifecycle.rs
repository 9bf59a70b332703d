//! Deleting and suspending a cluster.

use nebula_crds::Component;
use nebula_meta_client::proto::JobState;

use super::{Action, ClaimRef, Planner, Reason, jobs::Jobs, register, template};
use crate::{facts::Layout, render::RunAs};

/// The finalizer is held only to delete the claims. Any finalizer can keep a namespace Terminating
/// for good, if the operator's Role there is deleted first.
///
/// Owner references could delete the claims too, but they would follow the spec late. A user who
/// turns `enablePVReclaim` off and deletes the cluster at once would lose the data.
pub(super) fn keep_finalizer(p: &mut Planner<'_>) {
    match (p.desired.spec.enable_pv_reclaim == Some(true), p.seen.lifecycle.has_finalizer) {
        (true, false) => p.act(Action::AddFinalizer),
        (false, true) => p.act(Action::RemoveFinalizer),
        _ => {}
    }
}

/// Claims go only with `enablePVReclaim`, and only once no StatefulSet could make them again.
/// Everything else goes by garbage collection.
pub(super) fn delete(p: &mut Planner<'_>) {
    p.say(Reason::Deleting);
    if !p.seen.lifecycle.has_finalizer {
        return;
    }
    let mut last_step = Vec::new();
    if p.desired.spec.enable_pv_reclaim == Some(true) && !p.seen.lifecycle.orphaning {
        if Component::ALL.into_iter().filter(|component| delete_workload(p, *component)).count() > 0
        {
            return;
        }
        for component in Component::ALL {
            let claims = p.objects(component).claims.iter();
            for (ordinal, claims) in claims.filter(|(o, _)| was_used(p, component, **o)) {
                let remaining = claims.iter().filter(|(_, claim)| !claim.terminating);
                last_step.extend(remaining.map(|claim| Action::DeleteClaim {
                    claim: ClaimRef::to(component, *ordinal, claim),
                }));
            }
        }
    }
    last_step.push(Action::RemoveFinalizer);
    p.act_in_order(last_step);
}

/// OnlyOurs: claims that are older than the cluster are its own only if it took them into use.
fn was_used(p: &Planner<'_>, component: Component, ordinal: u32) -> bool {
    let name = p.desired.names.pod(component, ordinal);
    let main = p.objects(component).main_claim(ordinal);
    main.is_some_and(|(_, claim)| claim.created >= p.desired.created || claim.volume.is_none())
        || match component {
            Component::Storaged => {
                p.seen.status.storaged.hosts.iter().any(|host| host.name == name)
            }
            _ => ordinal < p.wanted(component),
        }
}

/// Removes graphd, storaged and metad in turn. Returns false if that is refused.
pub(super) fn suspend(p: &mut Planner<'_>) -> bool {
    for component in [Component::Metad, Component::Storaged] {
        let is_temporary = p.objects(component).pods.values().any(|pod| pod.temporary_data);
        if is_temporary || p.desired.spec.data_claims(component).is_empty() {
            p.say(Reason::SuspendWouldLoseData(component));
            return false;
        }
        let holders = p.deleted_data_holders(component);
        if !holders.0.is_empty() {
            p.say(Reason::Suspending(format!("{holders} to leave a deleted data claim")));
            return false;
        }
    }
    match p.catalogue() {
        _ if !is_intact(p) => {}
        Some(catalogue) => {
            let jobs = Jobs::survey(p, catalogue);
            if jobs.data_is_moving() {
                jobs.probe_stalled(p, &[]);
                p.say(Reason::Suspending("data to stop moving".into()));
                return true;
            }
        }
        None if may_be_moving(p) => {
            register::report_unreachable(p);
            p.say(Reason::Suspending("metad to say that no data is moving".into()));
            return true;
        }
        None => {}
    }
    // The ConfigMaps are all that will be left to show how the daemons ran.
    let existing = Component::ALL.into_iter().filter(|it| p.objects(*it).flag_files.is_some());
    let is_recorded = |component: &Component| {
        p.objects(*component).flag_files.as_ref().is_some_and(|files| {
            files.layout == Layout::wanted(p.desired, *component)
                && files.run_as == RunAs::of(p.desired, p.seen, *component)
        })
    };
    let records: Vec<_> = existing
        .filter(|it| !is_recorded(it))
        .filter_map(|it| template::flag_files(p, it))
        .collect();
    if !records.is_empty() {
        p.act_in_order(records);
        p.say(Reason::Suspending("the settings to be recorded".into()));
        return true;
    }
    let remaining = Component::ALL
        .into_iter()
        .rev()
        .find(|component| delete_workload(p, *component) || !p.objects(*component).pods.is_empty());
    p.say(
        remaining.map_or(Reason::Suspended, |component| {
            Reason::Suspending(format!("{component} to stop"))
        }),
    );
    true
}

/// The one action that a paused cluster can be asked for. Moves under way carry on.
pub(super) fn stop_jobs(p: &mut Planner<'_>) {
    let Some(catalogue) = p.catalogue() else { return };
    for jobs in Jobs::survey(p, catalogue).spaces {
        // SafeJobs: a STOP before the plan is made crashes metad.
        for job in
            jobs.live.iter().filter(|job| job.state() == JobState::Running && !job.moves.is_empty())
        {
            jobs.stop(p, job);
        }
    }
}

/// For when metad cannot be read. A move needs a running storaged, and a running metad to drive
/// it. A job of ours that metad's death cut short counts too: it has left copies half moved.
fn may_be_moving(p: &Planner<'_>) -> bool {
    let runs =
        |component| p.objects(component).pods.values().any(|pod| pod.running_since().is_some());
    let has_a_job = p.plan.ledger.spaces.iter().any(|space| space.attempt.is_some());
    runs(Component::Storaged) && (runs(Component::Metad) || has_a_job)
}

fn is_intact(p: &Planner<'_>) -> bool {
    p.objects(Component::Storaged).workload.as_ref().is_some_and(|workload| !workload.terminating)
}

/// Returns whether the StatefulSet still exists.
fn delete_workload(p: &mut Planner<'_>, component: Component) -> bool {
    let Some(workload) = &p.objects(component).workload else { return false };
    if !workload.terminating {
        p.act(Action::DeleteWorkload { component, uid: workload.uid.clone() });
    }
    true
}
