//! Stories that also run on a real control plane, where they must end alike.
//!
//! They use three metads, one graphd, and only what any cluster can do. Their ends do not depend
//! on timing or on ties.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::Component::{self, Storaged};

use crate::{
    Moment, Setup, Space, Step,
    manifest::ordinal_of,
    world::{INHERITED, World},
};

/// A cluster that is Ready and has its spaces, and what then happens to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SharedStory {
    /// A name that suits a test and a namespace.
    pub name: &'static str,
    /// `spec.storaged.replicas` at the start.
    pub hosts: u32,
    /// `spec.metad.config.zone_list`: none, or the first few of `a`, `b`, `c` and `d`.
    pub zones: &'static [&'static str],
    /// `spec.storaged.enableAutoBalance`.
    pub auto_balance: bool,
    /// Whether `spec.storaged.scaleInVolumePolicy` is `Retain`.
    pub retain: bool,
    /// The spaces.
    pub spaces: &'static [Space],
    /// After the last of these the cluster is left to settle.
    pub acts: &'static [Act],
}

/// One step of a shared story.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    /// Sets `spec.storaged.replicas`.
    Scale(u32),
    /// Waits until status is Ready for the latest generation.
    AwaitReady,
    /// Waits until a move is under way.
    AwaitMoves,
    /// Kills the operator and starts it again.
    RestartOperator,
    /// Kills the metad that leads. Its kubelet starts it again.
    KillMetaLeader,
}

/// How a story ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EndState {
    /// The ordinals of each component's pods.
    pub pods: BTreeMap<Component, BTreeSet<u32>>,
    /// The registered hosts by ordinal, each with its zone unless it has one to itself.
    pub hosts: BTreeMap<u32, Option<String>>,
    /// The storaged ordinals that have claims.
    pub claims: BTreeSet<u32>,
    /// For each space, how many good copies of each partition are being served.
    pub copies: BTreeMap<String, Vec<usize>>,
    /// Whether status is Ready for the latest generation.
    pub ready: bool,
    /// The reason of the condition `Degraded`, if that is true.
    pub degraded: Option<String>,
}

const PLAIN: SharedStory = SharedStory {
    name: "",
    hosts: 3,
    zones: &[],
    auto_balance: true,
    retain: false,
    spaces: &[Space("orders", 12, 3)],
    acts: &[],
};

/// The stories.
pub const STORIES: [SharedStory; 4] = [
    SharedStory {
        name: "out-and-in",
        acts: &[
            Act::Scale(5),
            Act::AwaitReady,
            Act::Scale(3),
            Act::AwaitMoves,
            Act::RestartOperator,
        ],
        ..PLAIN
    },
    SharedStory {
        name: "zones-and-failover",
        hosts: 6,
        zones: &["a", "b", "c"],
        acts: &[Act::Scale(4), Act::AwaitMoves, Act::KillMetaLeader],
        ..PLAIN
    },
    SharedStory {
        name: "spin-and-retain",
        hosts: 6,
        retain: true,
        spaces: &[Space("orders", 8, 3), Space("cache", 6, 1)],
        acts: &[Act::Scale(5)],
        ..PLAIN
    },
    SharedStory {
        name: "undone-then-refused",
        acts: &[Act::Scale(4), Act::AwaitMoves, Act::Scale(3), Act::AwaitReady, Act::Scale(2)],
        ..PLAIN
    },
];

impl SharedStory {
    /// How it ends in the simulation. Panics if a rule is broken on the way.
    pub fn simulate(&self, seed: u64) -> EndState {
        let setup = Setup {
            zones: self.zones.len(),
            spaces: self.spaces.to_vec(),
            auto_balance: self.auto_balance,
            retain: self.retain,
            ..Setup::hosts(self.hosts)
        };
        let mut world = World::start(&setup, seed, false);
        for act in self.acts {
            world.take(match *act {
                Act::Scale(replicas) => Step::Scale(replicas),
                Act::AwaitReady => Step::Until(Moment::Ready),
                Act::AwaitMoves => Step::Until(Moment::DataMoves),
                Act::RestartOperator => Step::RestartOperator(2),
                Act::KillMetaLeader => Step::KillMetaLeader,
            });
        }
        world.settle();
        if let Some(violation) = world.violation {
            panic!("{} with seed {seed}: {violation}", self.name);
        }
        EndState::of(&world)
    }
}

impl EndState {
    pub(crate) fn of(world: &World) -> Self {
        let (kubernetes, nebula) = (&world.kubernetes, &world.nebula);
        let hosts = nebula.hosts().filter_map(|host| {
            let zone = (host.zone != host.addr.default_zone()).then(|| host.zone.to_owned());
            Some((ordinal_of(Storaged, host.addr)?, zone))
        });
        let copies = nebula.spaces().map(|space| {
            (space.name.clone(), space.partitions.iter().map(|p| nebula.live_copies(p)).collect())
        });
        let degraded = world.resource.status.condition("Degraded").filter(|c| c.status == "True");
        Self {
            pods: Component::ALL
                .map(|c| (c, kubernetes.of(c).pods.keys().copied().collect()))
                .into(),
            hosts: hosts.collect(),
            claims: kubernetes.of(Storaged).claims.range(..INHERITED).map(|(o, _)| *o).collect(),
            copies: copies.collect(),
            ready: world.is_at(Moment::Ready),
            degraded: degraded.map(|condition| condition.reason.clone()),
        }
    }
}
