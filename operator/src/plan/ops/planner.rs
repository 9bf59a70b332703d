//! What an operation works with: the cluster to read, and a plan to add to.

use std::ops::Deref;

use nebula_crds::{Component, Ledger, Movement};

use crate::plan::{
    assess::Cluster,
    blocked::Blocked,
    list::List,
    reason::Reason,
    rules::{Disruptions, action::Action},
};

/// An operation can add steps and reasons, and cannot read those of another. What it must know of
/// the others is in `disruptions` or in its arguments.
pub(crate) struct Planner<'a> {
    pub(super) cluster: &'a Cluster<'a>,
    pub(super) disruptions: Disruptions,
    pub(super) ledger: Ledger,
    pub(super) movement: Option<Movement>,
    steps: Vec<Vec<Action>>,
    reasons: Vec<Reason>,
}

/// All that the operations have added.
pub(crate) struct Draft {
    pub(crate) steps: Vec<Vec<Action>>,
    pub(crate) reasons: Vec<Reason>,
    pub(crate) ledger: Ledger,
    pub(crate) movement: Option<Movement>,
}

impl<'a> Deref for Planner<'a> {
    type Target = Cluster<'a>;

    fn deref(&self) -> &Self::Target {
        self.cluster
    }
}

impl<'a> Planner<'a> {
    /// Runs `operation` on an empty plan.
    pub(crate) fn run(cluster: &'a Cluster<'a>, operation: impl FnOnce(&mut Self)) -> Draft {
        let mut planner = Self {
            cluster,
            disruptions: Disruptions::default(),
            ledger: cluster.seen.status.ledger.clone(),
            movement: None,
            steps: Vec::new(),
            reasons: Vec::new(),
        };
        operation(&mut planner);
        let Self { steps, reasons, ledger, movement, .. } = planner;
        Draft { steps, reasons, ledger, movement }
    }

    pub(super) fn act(&mut self, action: Action) {
        self.steps.push(vec![action]);
    }

    /// Each action is taken only if those before it succeeded.
    pub(super) fn act_in_order(&mut self, actions: impl IntoIterator<Item = Action>) {
        let step: Vec<_> = actions.into_iter().collect();
        if !step.is_empty() {
            self.steps.push(step);
        }
    }

    pub(crate) fn report(&mut self, reason: Reason) {
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    /// Gives the reason for these pods, if there are any.
    pub(super) fn report_pods(
        &mut self,
        component: Component,
        ordinals: impl IntoIterator<Item = u32>,
        reason: impl FnOnce(List) -> Reason,
    ) {
        let pods = self.pod_names(component, ordinals);
        if !pods.0.is_empty() {
            self.report(reason(pods));
        }
    }

    /// Reports a cause if it needs a person.
    pub(super) fn report_blocked(&mut self, blocked: &Blocked) {
        let gets_new_volumes = |pod: &String| {
            let named = |it| self.pod_names(it, self.replaced[it].iter().copied()).0.contains(pod);
            Component::ALL.into_iter().any(named)
        };
        if !matches!(blocked, Blocked::VolumeCannotMove(pod) if gets_new_volumes(pod)) {
            Reason::of_blocked(blocked).into_iter().for_each(|reason| self.report(reason));
        }
    }
}
