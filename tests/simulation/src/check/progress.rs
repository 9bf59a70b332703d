//! Converges and Quiet.

use std::time::Duration;

use nebula_crds::Component::{self, Graphd};

use super::{
    Rule::{Converges, Quiet},
    Verdict,
    causes::Remedy,
};
use crate::{
    Moment, Step,
    operator::summary,
    world::{INHERITED, World},
};

/// Longer than the grace periods, and than the minute for which leader counts are held back.
const SILENCE: Duration = Duration::from_secs(90);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// Room for the longest backoff and for every operation that a story can pile up.
pub(super) const PATIENCE: Duration = Duration::from_secs(40 * 60);
const MOST_REMEDIES: usize = 12;

impl World {
    /// Heals every fault and waits. Whenever a person is rightly called for, one acts.
    pub(crate) fn finish(&mut self) {
        [Step::Heal, Step::Pause(false)].into_iter().for_each(|step| self.take(step));
        self.await_release();
        self.finish_cluster();
        self.end_backups();
    }

    fn finish_cluster(&mut self) {
        if self.resource.deleting {
            return self.await_removal();
        }
        if self.resource.manifest.suspend {
            self.await_suspension();
            self.take(Step::Suspend(false));
        }
        for _ in 0..MOST_REMEDIES {
            self.settle();
            self.record(self.unrelated_restarts_are_done());
            match self.reported_cause().filter(|_| self.violation.is_none()) {
                None | Some(Remedy::None) => return,
                Some(remedy) => self.remedy(remedy),
            }
        }
        self.record(Converges.broken("no remedy helps"));
    }

    /// The finalizer must come off, with no claim left but the earlier cluster's.
    fn await_removal(&mut self) {
        let is_removed = |world: &Self| {
            let ordinals =
                Component::ALL.iter().flat_map(|c| world.kubernetes.of(*c).claims.keys());
            world.resource.is_gone()
                && (!world.resource.manifest.reclaim || ordinals.eq(&[INHERITED]))
        };
        if !self.run_until(PATIENCE, is_removed) {
            self.record(Converges.broken("the cluster or its claims are still there"));
        }
    }

    /// A storaged that cannot move holds up graphd only when storaged's version is to change.
    fn unrelated_restarts_are_done(&self) -> Verdict {
        let (spec, pods) = (&self.resource.manifest, &self.kubernetes.sandboxes);
        let causes = self.causes();
        let is_only_cause =
            !causes.is_empty() && causes.iter().all(|it| it.reasons.contains(&"VolumeCannotMove"));
        let is_unrelated = is_only_cause
            && pods.iter().all(|((component, _), pod)| {
                *component == Graphd || pod.template.build.patch == spec.build(*component).patch
            });
        let mut graphds = pods.iter().filter(|((component, _), _)| *component == Graphd);
        Converges.demands(
            !is_unrelated || graphds.all(|(_, pod)| pod.template.build == spec.build(Graphd)),
            "a storaged that cannot move holds up graphd's restart",
        )
    }

    /// A suspend must end with no pod left, or be Degraded for a real cause.
    fn await_suspension(&mut self) {
        let is_over = |world: &Self| {
            world.is_at(Moment::Suspended)
                || (world.is_at(Moment::Degraded) && !world.causes().is_empty())
        };
        if !self.run_until(PATIENCE, is_over) {
            let status = summary(&self.resource.status);
            self.record(Converges.broken(format_args!("the suspend is stuck at {status}")));
        }
    }

    /// Waits until the cluster is Ready, or Degraded for a real cause, and stays so unprompted.
    pub(crate) fn settle(&mut self) {
        let began = self.now;
        let has_settled = |world: &Self| {
            let silent_since =
                world.operator.last_write.0.max(began).max(world.operator.down_until);
            let may_retry = world.resource.status.ledger.spaces.iter().any(|s| s.attempt.is_some());
            let may_rebuild =
                world.resource.status.findings.iter().any(|it| it.reason == "Rebuilding");
            let silence =
                if may_retry || may_rebuild { SILENCE + LONGEST_BACKOFF } else { SILENCE };
            world.now >= silent_since + silence && world.has_converged().is_ok()
        };
        if !self.run_until(PATIENCE, has_settled) {
            let (at, what) = self.operator.last_write.clone();
            let verdict = self.has_converged().and_then(|()| {
                Quiet.broken(format_args!("it keeps writing, last at {at:?}: {what}"))
            });
            return self.record(verdict);
        }
        // A restart loses the timers, which may show in a status that is not Ready.
        let silent_since = self.operator.last_write.0;
        if self.is_at(Moment::Ready) {
            self.operator.restart(self.now);
        }
        self.run_for(Duration::from_secs(55));
        let (at, what) = &self.operator.last_write;
        let verdict = Quiet.demands(*at == silent_since, format_args!("it went on to {what}"));
        self.record(verdict);
    }

    fn has_converged(&self) -> Verdict {
        if self.is_at(Moment::Ready) {
            let difference = self.is_at_spec();
            return difference.or_else(|it| Converges.broken(format_args!("Ready, yet {it}")));
        } else if self.reported_cause().is_some() {
            return Ok(());
        }
        Converges.broken(format_args!("it is stuck at {}", summary(&self.resource.status)))
    }

    /// The remedy of a real cause that status reports. One that is beyond remedy comes last.
    fn reported_cause(&self) -> Option<Remedy> {
        if !self.is_at(Moment::Degraded) {
            return None;
        }
        let findings = &self.resource.status.findings;
        let is_reported = |reasons: &[&str]| {
            findings.iter().any(|f| f.severity == "Degraded" && reasons.contains(&&*f.reason))
        };
        let reported = self.causes().into_iter().filter(|cause| is_reported(cause.reasons));
        reported.map(|cause| cause.remedy).min_by_key(|remedy| matches!(remedy, Remedy::None))
    }
}
