//! A simulated cluster that a test steers step by step.

use nebula_crds::{Component, NebulaClusterStatus};
use nebula_operator::{facts::ComponentObjects, plan::Action};
use nebula_stand_in::Model;

use crate::{Moment, Setup, Step, shared::EndState, world::World};

/// Every method panics as soon as a rule is broken, and prints a trace as it goes.
pub struct Cluster(World);

impl Setup {
    /// Creates the cluster and its spaces.
    #[track_caller]
    pub fn start(&self) -> Cluster {
        let cluster = Cluster(World::start(self, 0, true));
        cluster.check();
        assert!(cluster.0.is_at(Moment::Ready), "the new cluster is not Ready");
        assert_eq!(cluster.nebula().spaces().count(), self.spaces.len(), "a space was refused");
        cluster
    }
}

impl Cluster {
    /// Takes these steps. Here, a moment that is waited for must come.
    #[track_caller]
    pub fn take(&mut self, steps: impl IntoIterator<Item = Step>) -> &mut Self {
        for step in steps {
            self.0.take(step);
            self.check();
            if let Step::Until(moment) = step {
                assert!(self.0.is_at(moment), "{moment:?} never came");
            }
        }
        self
    }

    /// Waits for Converges and Quiet, and heals nothing.
    #[track_caller]
    pub fn settle(&mut self) -> &mut Self {
        self.0.settle();
        self.check();
        self
    }

    #[track_caller]
    fn check(&self) {
        if let Some(violation) = &self.0.violation {
            panic!("{violation}");
        }
    }

    /// What a user would compare.
    pub fn state(&self) -> EndState {
        EndState::of(&self.0)
    }

    /// The status as last written.
    pub fn status(&self) -> &NebulaClusterStatus {
        &self.0.resource.status
    }

    /// The message of the finding with that reason, if status has one.
    pub fn finding(&self, reason: &str) -> Option<&str> {
        let finding = self.status().findings.iter().find(|finding| finding.reason == reason);
        finding.map(|finding| finding.message.as_str())
    }

    /// A component's objects in Kubernetes.
    pub fn objects(&self, component: Component) -> &ComponentObjects {
        self.0.kubernetes.of(component)
    }

    /// The truth about NebulaGraph.
    pub fn nebula(&self) -> &Model {
        &self.0.nebula
    }

    /// The copies that metad has placed on a storaged.
    pub fn copies_on(&self, ordinal: u32) -> usize {
        self.0.placed_on(ordinal)
    }

    /// The `status.reason` of each NebulaBackup.
    pub fn backup_reasons(&self) -> Vec<&str> {
        self.0.backups.objects.iter().map(|backup| backup.status.transfer.reason.as_str()).collect()
    }

    /// How many volumes have a checkpoint.
    pub fn checkpoints(&self) -> usize {
        self.0.backups.checkpoints.len()
    }

    /// The actions that were applied since the last call.
    pub fn new_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.0.operator.actions)
    }

    /// How many writes the operator has sent, to status too.
    pub fn writes(&self) -> u64 {
        self.0.operator.writes
    }
}
