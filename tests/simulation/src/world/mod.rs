//! Kubernetes, NebulaGraph and the operator on one clock.

mod edits;
mod faults;
mod moments;
mod seed;

use std::{sync::Arc, time::Duration};

use nebula_crds::{
    Component::{self, Metad, Storaged},
    NebulaClusterStatus,
};
use nebula_operator::{
    desired::Desired,
    facts::{Claim, Object},
    kind::Kind,
};
use nebula_stand_in::{Addr, Model, Timing};

use crate::{
    Moment, Setup, Step, Violation,
    accounts::Secrets,
    backup::Backups,
    check::History,
    kubernetes::Kubernetes,
    manifest::{Build, Manifest, address},
    operator::{Operator, Snapshot},
};

/// The ordinal of a claim that an earlier cluster of this name left behind.
pub(crate) const INHERITED: u32 = 13;
pub(crate) const MOST_METADS: u32 = 5;
const LONGEST_UNTIL: Duration = Duration::from_secs(300);
const EVICTION_RETRY: Duration = Duration::from_secs(5);

/// The NebulaCluster object.
#[derive(Clone)]
pub(crate) struct Resource {
    pub manifest: Manifest,
    pub desired: Arc<Desired>,
    pub status: Arc<NebulaClusterStatus>,
    pub generation: i64,
    pub version: u64,
    pub has_finalizer: bool,
    pub deleting: bool,
}

impl Resource {
    pub(crate) fn is_gone(&self) -> bool {
        self.deleting && !self.has_finalizer
    }
}

pub(crate) struct World {
    pub now: Duration,
    rng: fastrand::Rng,
    pub resource: Resource,
    pub kubernetes: Kubernetes,
    pub nebula: Model,
    pub operator: Operator,
    pub backups: Backups,
    pub seed: seed::Seed,
    pub secrets: Secrets,
    pub history: History,
    /// The first rule that was broken. Time stops there.
    pub violation: Option<Violation>,
    /// Whether every step and write is printed.
    pub traces: bool,
    has_foreign_host: bool,
    before_last_edit: Snapshot,
    earlier_builds: [Build; 3],
    /// When someone next tries to evict the pods of cordoned nodes.
    evict_at: Option<Duration>,
    /// The versions of Kubernetes and of the resource that the operator was last woken for.
    watched: (u64, u64),
}

impl World {
    /// Creates the cluster, waits until it is Ready, and makes its spaces.
    pub(crate) fn start(setup: &Setup, seed: u64, traces: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (manifest, timing) = (Manifest::of(setup), timing(&mut rng));
        let mut world = Self {
            now: Duration::ZERO,
            resource: Resource {
                manifest,
                desired: manifest.desired(),
                status: Arc::default(),
                generation: 1,
                version: 1,
                has_finalizer: false,
                deleting: false,
            },
            kubernetes: Kubernetes::new(rng.u64(..), setup),
            nebula: Model::new(rng.u64(..), timing),
            rng,
            operator: Operator::default(),
            backups: Backups::default(),
            seed: seed::Seed::default(),
            secrets: Secrets::default(),
            history: History::default(),
            violation: None,
            traces,
            has_foreign_host: setup.foreign_host,
            before_last_edit: Snapshot::default(),
            earlier_builds: manifest.builds,
            evict_at: None,
            watched: (0, 0),
        };
        world.add_bystanders();
        world.take(Step::Until(Moment::Ready));
        if setup.foreign_host {
            world.register_foreign_host();
            world.take(Step::Wait(11));
        }
        if !setup.spaces.is_empty() {
            setup.spaces.iter().for_each(|space| world.take(Step::CreateSpace(*space)));
            world.take(Step::Wait(15));
        }
        world
    }

    /// Objects that look like the cluster's own and are not.
    fn add_bystanders(&mut self) {
        let service = Object { uid: "theirs".into(), owner: None, ..Object::default() };
        self.kubernetes.edit_all().others.insert((Kind::Service, "g-extra".into()), service);
        self.kubernetes.volumes.insert("inherited".into(), 0);
        let claim = Claim { volume: Some("inherited".into()), ..Claim::default() };
        let claims = [("storaged-data".to_owned(), Box::new(claim))].into_iter().collect();
        self.kubernetes.edit(Storaged).claims.insert(INHERITED, claims);
    }

    pub(crate) fn take(&mut self, step: Step) {
        let is_wait = matches!(step, Step::Wait(_) | Step::Heal | Step::DeleteBackups);
        if self.violation.is_some() || (self.resource.deleting && !is_wait) {
            return;
        }
        self.note(|| format!("== {step:?}"));
        self.note_if_reached();
        if step == Step::KillJobs {
            self.seed.kill();
        }
        match step {
            Step::Wait(seconds) => self.run_for(Duration::from_secs(seconds.into())),
            Step::Until(moment) => drop(self.run_until(LONGEST_UNTIL, |w| w.is_at(moment))),
            _ if self.edit_spec(step)
                || self.befall_backups(step)
                || self.befall_accounts(step) => {}
            _ => self.befall(step),
        }
        self.react();
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        self.run_until(time, |_| false);
    }

    /// Returns whether `is_done` came true within that time.
    pub(crate) fn run_until(&mut self, time: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let deadline = self.now + time;
        while self.violation.is_none() && !is_done(self) {
            if self.now >= deadline {
                return false;
            }
            let events = [
                self.nebula.next_event(),
                self.kubernetes.next_event(),
                self.evict_at,
                self.backups.tick_at,
                self.operator.lag.as_ref().map(|lag| lag.until),
                Some(self.operator.next_pass),
            ];
            self.now = events.into_iter().flatten().fold(deadline, Duration::min).max(self.now);
            self.nebula.advance(self.now);
            self.react();
            if self.evict_at.take_if(|at| *at <= self.now).is_some() {
                self.evict_from_cordoned_nodes();
            }
            if self.backups.tick_at.is_some_and(|at| at <= self.now) {
                self.tick_backups();
            }
            if self.operator.next_pass <= self.now && self.violation.is_none() {
                self.run_pass();
                self.react();
            }
        }
        self.violation.is_none()
    }

    /// Lets Kubernetes follow whatever just happened, and watches wake the operator.
    fn react(&mut self) {
        self.note_given_up_partitions();
        self.run_seed_jobs();
        self.kubernetes.advance(self.now, &mut self.nebula);
        let verdict = self.judge_incidents();
        self.record(verdict);
        let caught_up = self.operator.lag.take_if(|lag| lag.until <= self.now).is_some();
        let versions = (self.kubernetes.version, self.resource.generation as u64);
        if std::mem::replace(&mut self.watched, versions) != versions || caught_up {
            let delay = Duration::from_millis(self.rng.u64(50..1500));
            self.operator.wake(self.now + delay);
        }
    }

    /// What `kubectl drain` does.
    fn evict_from_cordoned_nodes(&mut self) {
        let machines = &self.kubernetes.machines;
        let cordoned = (0..machines.len()).filter(|machine| machines[*machine].cordoned);
        let pods: Vec<_> = cordoned.flat_map(|machine| self.kubernetes.pods_on(machine)).collect();
        for pod in pods {
            self.evict_at = Some(self.now + EVICTION_RETRY);
            let is_there = self.kubernetes.pod(pod).is_some_and(|pod| !pod.terminating);
            if is_there && self.kubernetes.budget_allows_eviction(pod) {
                self.note(|| format!("a node drain evicts {pod:?}"));
                let verdict = self.judge_drain(pod);
                self.record(verdict);
                self.kubernetes.delete_pod(pod, false, &mut self.nebula);
            }
        }
    }

    /// The metad that would answer a read, which for a while need not have a majority.
    pub(crate) fn answering_metad(&self) -> Option<&'static Addr> {
        let mut metads = (0..MOST_METADS).map(|ordinal| address(Metad, ordinal));
        metads.find(|metad| self.nebula.admit_read(metad).is_ok())
    }

    /// How many metads their StatefulSet asks for, or last asked for.
    pub(crate) fn metads(&self) -> u32 {
        let metad = self.kubernetes.of(Metad);
        let recorded = self.resource.status.ledger.metads.as_ref().map(|it| it.members as u32);
        let suspended = || recorded.or_else(|| metad.layout()?.metads());
        metad
            .workload
            .as_ref()
            .map(|set| set.replicas)
            .or_else(suspended)
            .unwrap_or(self.wanted(Metad))
    }

    pub(crate) fn wanted(&self, component: Component) -> u32 {
        self.resource.manifest.wanted(component)
    }

    pub(crate) fn note(&self, what: impl FnOnce() -> String) {
        if self.traces {
            println!("{:9.2} {}", self.now.as_secs_f64(), what());
        }
    }
}

/// About as on real daemons with little data. Some seeds have slow moves and some quick ones.
fn timing(rng: &mut fastrand::Rng) -> Timing {
    let mut between = |least, most| Duration::from_millis(rng.u64(least..most));
    Timing {
        meta_election: between(2000, 6000),
        meta_lease: between(1000, 2000),
        job_start: between(100, 2500),
        plan_window: between(50, 2500),
        move_duration: between(2000, 15_000),
        leader_balance: between(500, 3000),
        part_election: between(1000, 5000),
        refill: between(5000, 30_000),
        catch_up: between(1000, 15_000),
        ..Timing::default()
    }
}
