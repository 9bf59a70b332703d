//! The operator's process: its caches, its timers, and the ways in which its writes go wrong.

mod execute;
mod observe;
mod stand_by;
mod topology;

use std::{
    cell::RefCell,
    hash::{DefaultHasher, Hash},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use nebula_crds::NebulaClusterStatus;
use nebula_operator::{
    desired::Desired,
    facts::{Need, Needs, Nodes, Objects, Observed},
    pass::{self, Failure},
    plan::Action,
    report,
};

use crate::{
    Race, Watch,
    manifest::Manifest,
    world::{Resource, World},
};

const RESTART_TIME: Duration = Duration::from_secs(3);
const RETRY_TIME: Duration = Duration::from_secs(1);

/// What the API server held at one time. A part that is missing is current.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub resource: Option<Resource>,
    pub objects: Option<(Arc<Objects>, Arc<Nodes>)>,
}

pub(crate) struct Lag {
    pub until: Duration,
    /// As the watches left it.
    watched: Snapshot,
    /// The same with the replies to this process's writes folded in.
    cache: Snapshot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mishap {
    Crash,
    LostReply,
    LostRequest,
}

#[derive(Default)]
pub(crate) struct Operator {
    memory: pass::Memory,
    /// The reads that the last plan asked for.
    last_needs: Needs,
    pub next_pass: Duration,
    pub down_until: Duration,
    pub lag: Option<Lag>,
    /// By the number of the write that each befalls.
    pub mishaps: Vec<(u64, Mishap)>,
    pub race: Option<Race>,
    pub passes: u64,
    /// When a pass last saw the pods as they were, and made all its writes.
    pub saw_pods_at: Duration,
    /// The same for a pass that also read metad, with no data moving.
    pub saw_placement_at: Duration,
    pub writes: u64,
    /// Status that follows a crash loop does not count, nor a probe of a planner that spins.
    pub last_write: (Duration, String),
    /// Every action that was applied.
    pub actions: Vec<Action>,
    pub digest: DefaultHasher,
}

impl Operator {
    pub(crate) fn restart(&mut self, at: Duration) {
        self.memory = pass::Memory::default();
        (self.down_until, self.next_pass) = (at, at);
        if let Some(lag) = &mut self.lag {
            lag.cache = lag.watched.clone();
        }
    }

    pub(crate) fn crash(&mut self, now: Duration) {
        self.restart(now + RESTART_TIME);
    }

    /// Returns what befalls this write, if anything.
    pub(crate) fn count_write(&mut self, now: Duration, what: &str) -> Option<Mishap> {
        self.writes += 1;
        (now, what).hash(&mut self.digest);
        self.mishaps.iter().find(|(write, _)| *write == self.writes).map(|(_, mishap)| *mishap)
    }

    pub(crate) fn wake(&mut self, at: Duration) {
        self.next_pass = self.next_pass.min(at).max(self.down_until);
    }

    /// Serves `snapshot` in place of what `watch` would bring.
    pub(crate) fn serve(&mut self, mut snapshot: Snapshot, watch: Watch, until: Duration) {
        snapshot.resource.take_if(|_| watch == Watch::Objects);
        snapshot.objects.take_if(|_| watch == Watch::Spec);
        self.lag = Some(Lag { until, watched: snapshot.clone(), cache: snapshot });
    }
}

/// What one pass has read.
struct Pass<'a> {
    world: &'a mut World,
    resource_version: u64,
    manifest: Manifest,
    /// Whether the world has changed since the plan was made.
    raced: bool,
    /// Whether a write was lost or failed.
    has_failed: bool,
}

struct Shared<'a>(RefCell<Pass<'a>>);

impl World {
    pub(crate) fn run_pass(&mut self) {
        if self.resource.is_gone() {
            self.operator.next_pass = Duration::MAX;
            return;
        }
        self.operator.passes += 1;
        let mut memory = std::mem::take(&mut self.operator.memory);
        let (manifest, status) = (self.resource.manifest, self.resource.status.clone());
        let pass =
            Pass { world: self, resource_version: 0, manifest, raced: false, has_failed: false };
        let shared = Shared(RefCell::new(pass));
        let outcome = pass::run(&shared, &mut memory).now_or_never().expect("nothing here waits");
        let mut pass = shared.0.into_inner();
        if let Ok(outcome) = &outcome {
            pass.world.operator.last_needs.clone_from(&outcome.plan.needs);
        }
        let is_usable = !pass.manifest.invalid;
        let next = match is_usable {
            true => outcome.map_or(RETRY_TIME, |outcome| outcome.next),
            false => pass.stand_by(),
        };
        if !pass.has_failed && !pass.raced && self.operator.lag.is_none() {
            let verdict = self.judge_standstill(&status);
            self.record(verdict);
            if is_usable {
                self.operator.saw_pods_at = self.now;
                if self.answering_metad().is_some() && self.nebula.pending_moves().is_empty() {
                    self.operator.saw_placement_at = self.now;
                }
            }
        }
        if self.operator.down_until <= self.now {
            self.operator.memory = memory;
            self.operator.next_pass = self.now + next;
        }
    }
}

impl Pass<'_> {
    /// Sends one write, which may be lost or be the last of this process.
    fn write(
        &mut self,
        action: Option<&Action>,
        what: String,
        apply: impl FnOnce(&mut Self) -> Result<(), Failure>,
        fold: impl FnOnce(&World, &mut Snapshot),
    ) -> Result<(), Failure> {
        let (now, operator) = (self.world.now, &mut self.world.operator);
        if operator.down_until > now || self.world.violation.is_some() {
            return Err(Failure::Transient("the operator is dead".into()));
        }
        let mishap = operator.count_write(now, &what);
        let result = match mishap {
            Some(Mishap::LostRequest) => Err(Failure::Transient("connection refused".into())),
            _ => apply(self),
        };
        self.has_failed |= result.is_err() || mishap.is_some();
        self.world.note(|| match (&result, mishap) {
            (Ok(()), None) => what.clone(),
            _ => format!("{what} => {result:?} {mishap:?}"),
        });
        let is_unrest = match action {
            None => self.world.kubernetes.has_crash_loop(&self.world.nebula),
            Some(Action::Probe { .. }) => self.world.nebula.spinning_metad().is_some(),
            Some(_) => false,
        };
        if !is_unrest {
            self.world.operator.last_write = (now, what);
        }
        match mishap {
            Some(Mishap::Crash) => self.world.operator.crash(now),
            Some(_) => return Err(Failure::Transient("timed out".into())),
            None => {
                if let Some(mut lag) = self.world.operator.lag.take_if(|_| result.is_ok()) {
                    fold(self.world, &mut lag.cache);
                    self.world.operator.lag = Some(lag);
                }
            }
        }
        result
    }

    fn execute(&mut self, desired: &Desired, action: &Action) -> Result<(), Failure> {
        let is_weighty = matches!(
            action,
            Action::DropHost { .. } | Action::MoveData { .. } | Action::ScaleWorkload { .. }
        );
        if let Some(race) = self.world.operator.race.take_if(|_| is_weighty) {
            self.world.race(race);
            self.raced = true;
        }
        let apply = |pass: &mut Self| {
            // An action that its preconditions stop does no harm.
            let verdict = pass
                .world
                .judge(action, pass.raced)
                .and(pass.world.keeps_layout(action, &pass.manifest));
            pass.world.apply(desired, &pass.manifest, action)?;
            pass.world.operator.actions.push(action.clone());
            pass.world.record(verdict);
            if matches!(action, Action::AddFinalizer | Action::RemoveFinalizer { .. }) {
                pass.resource_version = pass.world.resource.version;
            }
            Ok(())
        };
        let fold = |world: &World, cache: &mut Snapshot| observe::fold(world, action, cache);
        self.write(Some(action), report::describe(desired, action), apply, fold)
    }

    fn write_status(&mut self, status: &NebulaClusterStatus) -> Result<(), Failure> {
        let apply = |pass: &mut Self| {
            let resource = &mut pass.world.resource;
            if resource.version != pass.resource_version {
                return Err(Failure::Outdated);
            }
            resource.status = Arc::new(status.clone());
            resource.version += 1;
            pass.resource_version = resource.version;
            let verdict = pass.world.judge_status();
            pass.world.record(verdict);
            Ok(())
        };
        for finding in &status.findings {
            (&finding.severity, &finding.message).hash(&mut self.world.operator.digest);
        }
        let what = if self.world.traces { summary(status) } else { "write status".into() };
        self.write(None, what, apply, observe::fold_resource)
    }
}

pub(crate) fn summary(status: &NebulaClusterStatus) -> String {
    let findings = status.findings.iter().filter(|finding| finding.severity != "Notice");
    let findings: Vec<_> = findings.map(|f| format!("{}: {}", f.reason, f.message)).collect();
    let holding = status.conditions.iter().filter(|condition| condition.status == "True");
    let holding: Vec<_> = holding.map(|condition| condition.kind.as_str()).collect();
    format!("status [{}] {}", holding.join(" "), findings.join(" | "))
}

impl pass::World for Shared<'_> {
    type Error = Failure;

    async fn observe(&self, needs: &Needs) -> Result<(Arc<Desired>, Observed), Failure> {
        let pass = &mut *self.0.borrow_mut();
        // A plan uses only the reads that it asks for. So while the caches are current, offering the
        // likely ones at once gives the same plan, and saves making it twice.
        let (operator, mut needs) = (&pass.world.operator, needs.clone());
        if operator.lag.is_none() {
            needs.extend(operator.last_needs.iter().chain(&[Need::Live, Need::LiveNodes]));
        }
        let (resource, seen) = pass.world.observe(&needs);
        (pass.resource_version, pass.manifest) = (resource.version, resource.manifest);
        match resource.manifest.invalid {
            true => Err(Failure::Refused("the spec is invalid".into())),
            false => Ok((resource.desired, seen)),
        }
    }

    async fn execute(&self, desired: &Desired, _: &Observed, step: &Action) -> Result<(), Failure> {
        self.0.borrow_mut().execute(desired, step)
    }

    async fn write_status(&self, status: &NebulaClusterStatus) -> Result<(), Failure> {
        self.0.borrow_mut().write_status(status)
    }
}
