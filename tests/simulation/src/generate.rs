//! Makes a story from a seed.

use fastrand::Rng;
use nebula_crds::Component::{self, Graphd, Metad, Storaged};

use crate::{Foreign, Moment, Race, Reach, Setup, Space, Step, Step::*, Story, Watch};

const MOST_HOSTS: u32 = 9;
pub(crate) const SPACES: [&str; 3] = ["orders", "users", "events"];
pub(crate) const LATE_SPACES: [&str; 2] = ["late", "later"];
/// Small counts leave remainders, and with those metad's planner spins.
const PARTITIONS: [usize; 9] = [1, 2, 3, 4, 5, 6, 8, 8, 13];

struct Author {
    rng: Rng,
    setup: Setup,
    replicas: u32,
    gibibytes: u64,
    /// Two catastrophes in one story leave little to check.
    had_catastrophe: bool,
}

impl Story {
    /// The story of that seed: a few operations, each with faults and changes of mind inside it.
    pub fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed ^ 0x5eed_5eed_5eed_5eed);
        let setup = setup(&mut rng);
        let replicas = setup.hosts;
        let mut author = Author { rng, setup, replicas, gibibytes: 10, had_catastrophe: false };
        let mut steps = Vec::new();
        for _ in 0..author.rng.usize(1..=3) {
            steps.extend(author.rng.bool().then(|| author.fault()));
            if author.rng.u8(..100) < 8 {
                steps.extend(author.sequence());
                continue;
            }
            let (operation, moments) = author.operation();
            steps.push(operation);
            // No time passes, so the operator sees one edit.
            steps.extend((author.rng.u8(..4) == 0).then(|| author.operation().0));
            for _ in 0..author.rng.usize(0..=3) {
                steps.extend(author.pause(moments));
                let is_fault = author.rng.u8(..3) > 0;
                steps.push(if is_fault { author.fault() } else { author.operation().0 });
            }
            steps.extend(author.pause(moments));
            steps.extend((author.rng.u8(..4) == 0).then_some(Heal));
        }
        if author.rng.u8(..4) == 0 {
            author.add_backups(&mut steps);
        }
        if author.rng.u8(..4) == 0 {
            author.add_accounts(&mut steps);
        }
        if author.setup.reclaim {
            steps.extend([author.fault(), DeleteCluster]);
        }
        if author.rng.u8(..4) == 0 {
            author.add_metad_changes(&mut steps);
        }
        if author.rng.u8(..6) == 0 {
            author.add_volume_changes(&mut steps);
        }
        Self { seed, setup: author.setup, steps }
    }
}

fn setup(rng: &mut Rng) -> Setup {
    let zones = [0, 0, 0, 0, 3, 3, 3, 2][rng.usize(..8)];
    let hosts = rng.u32(3..=if zones == 0 { 6 } else { 7 });
    let mut chance = |percent| rng.u8(..100) < percent;
    let mut setup = Setup {
        metads: if chance(75) { 3 } else { 1 },
        zones,
        auto_balance: chance(65),
        auto_failover: chance(40),
        retain: chance(20),
        reclaim: chance(5),
        volumes: if chance(50) { Reach::Node } else { Reach::Zone },
        log_volume: chance(20),
        narrow: chance(20),
        foreign_host: zones == 0 && chance(10),
        ..Setup::hosts(hosts)
    };
    let names = &SPACES[..[1, 1, 1, 2, 2, 3][rng.usize(..6)]];
    setup.spaces = names.iter().map(|name| space(rng, name, zones)).collect();
    setup
}

fn space(rng: &mut Rng, name: &'static str, zones: usize) -> Space {
    let copies = if zones == 2 || rng.u8(..4) == 0 { 1 } else { 3 };
    Space(name, PARTITIONS[rng.usize(..PARTITIONS.len())], copies)
}

impl Author {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn component(&mut self) -> Component {
        self.pick(&[Storaged, Storaged, Storaged, Metad, Metad, Graphd])
    }

    fn pod(&mut self) -> (Component, u32) {
        match self.rng.u8(..4) {
            0 => (Metad, self.rng.u32(..self.setup.metads)),
            _ => (Storaged, self.host()),
        }
    }

    fn host(&mut self) -> u32 {
        self.rng.u32(..self.replicas.max(self.setup.hosts))
    }

    fn space_name(&mut self) -> &'static str {
        self.pick(&SPACES[..self.setup.spaces.len()])
    }

    fn new_space(&mut self) -> Space {
        let name = self.pick(&LATE_SPACES);
        space(&mut self.rng, name, self.setup.zones)
    }

    /// Mostly a small change, and now and then a count that must be refused.
    fn new_count(&mut self) -> u32 {
        let change = self.pick(&[-3, -2, -1, -1, -1, 1, 1, 2, 3]);
        let least = if self.rng.u8(..5) == 0 { 1 } else { 3 };
        self.replicas = self.replicas.saturating_add_signed(change).clamp(least, MOST_HOSTS);
        self.replicas
    }

    /// An edit or a request, and the moments that it will come to.
    fn operation(&mut self) -> (Step, &'static [Moment]) {
        use Moment::*;
        let (component, (of, ordinal)) = (self.component(), self.pod());
        let restart = match self.rng.u8(..100) {
            0..48 => {
                let (before, after) = (self.replicas, self.new_count());
                let moments: &[_] = match after < before {
                    true => {
                        &[JobQueued, DataMoves, DataMoves, Drained, Dropped, PodGone, ClaimGoing]
                    }
                    false => &[Joining, JobQueued, DataMoves, DataMoves],
                };
                return (Scale(after), moments);
            }
            48..52 => Narrow,
            52..70 => return (self.setting(), &[]),
            70..74 => Upgrade(component),
            74..78 => Tune(component),
            78..80 => BadImage(component),
            80..83 => BadFlag(component),
            83..86 => Revert(component),
            86 => RestartAll,
            87..89 => RestartSet(component),
            89..91 => RestartOrdinal(of, ordinal),
            91..95 => Rebuild(self.host()),
            _ => DrainNode(of, ordinal),
        };
        (restart, &[PodStopping, PodStopping, Joining])
    }

    /// Steps that are dangerous only in this order, which chance would seldom give.
    fn sequence(&mut self) -> Vec<Step> {
        use Moment::*;
        let ((component, ordinal), host, other) = (self.pod(), self.host(), self.host());
        let wait = Wait(self.rng.u32(1..20));
        match self.rng.u8(..8) {
            0..3 => {
                let edit = match self.rng.u8(..3) {
                    0 => OtherDataPath(true),
                    1 if self.may_have_catastrophe() => DeleteMetadClaims(self.rng.u32(1..=2)),
                    _ => self.operation().0,
                };
                vec![Suspend(true), Until(Suspended), edit, wait, Suspend(false), wait]
            }
            3 | 4 => {
                let halt = self.pick(&[InvalidSpec(true), Pause(true)]);
                let loss = self.pick(&[DeletePod(component, ordinal), CrashLoop(Graphd, 0)]);
                vec![halt, wait, loss, wait, self.fault(), wait]
            }
            // A claim is deleted while the caches still show its pod as one to replace at once.
            5 if self.may_have_catastrophe() => vec![
                RestartSet(Storaged),
                Until(PodStopping),
                RestartOperator(4),
                CrashLoop(Storaged, host),
                Wait(2),
                Lag(Watch::Objects, 30),
                DeleteClaim(host),
                wait,
            ],
            // Members come back while the operator cannot label them, and a node is drained.
            _ => vec![
                self.pick(&[RestartOperator(60), Pause(true), Wait(1)]),
                self.pick(&[DeletePod(component, ordinal), Kill(component, ordinal)]),
                wait,
                Kill(component, other % self.count_of(component)),
                DrainNode(component, ordinal),
                wait,
            ],
        }
    }

    /// Most are placed so that the steps after them meet a checkpoint or an upload.
    fn add_backups(&mut self, steps: &mut Vec<Step>) {
        for _ in 0..self.rng.usize(1..=2) {
            let mut added = vec![BackUp];
            added.extend(
                self.pick(&[None, Some(Moment::WritesBlocked), Some(Moment::Uploading)]).map(Until),
            );
            match self.rng.u8(..6) {
                0 => added.push(KillJobs),
                1 => added.extend([self.fault(), Wait(self.rng.u32(1..9)), DeleteBackups]),
                2 => added.extend([self.fault(), KillJobs]),
                _ => {}
            }
            let at = self.rng.usize(..=steps.len());
            steps.splice(at..at, added);
        }
    }

    fn add_accounts(&mut self, steps: &mut Vec<Step>) {
        for _ in 0..self.rng.usize(1..=3) {
            let role = self.pick(&[None, Some("DBA"), Some("GUEST")]);
            let mut added = vec![SignIn, Declare(role)];
            added.extend(self.pick(&[None, Some(Rotate), Some(Wait(3)), Some(Wait(40))]));
            let at = self.rng.usize(..=steps.len());
            steps.splice(at..at, added);
        }
    }

    /// One change after another, each left at some point with a fault or a change of mind.
    fn add_metad_changes(&mut self, steps: &mut Vec<Step>) {
        use Moment::*;
        let mut added = Vec::from_iter((self.rng.u8(..8) == 0).then_some(TextIndex(true)));
        for _ in 0..self.rng.usize(1..=3) {
            let (count, ordinal) = (self.pick(&[1, 3, 5]), self.rng.u32(..5));
            added.push(if self.rng.u8(..5) == 0 {
                RebuildMetad(ordinal % 3)
            } else {
                ScaleMetad(count)
            });
            added.extend(self.pause(&[Seeding, ExtraMetad, ExtraMetad, TwoLists, TwoLists, Ready]));
            let (of_metad, other) = (
                [
                    Kill(Metad, ordinal),
                    DeletePod(Metad, ordinal),
                    CrashLoop(Metad, ordinal),
                    DrainNode(Metad, ordinal),
                    KillMetaLeader,
                    KillJobs,
                ],
                self.fault(),
            );
            let of_metad = self.pick(&of_metad);
            added.extend(self.pick(&[None, Some(of_metad), Some(other)]));
        }
        self.insert_before_deletion(steps, added);
    }

    fn add_volume_changes(&mut self, steps: &mut Vec<Step>) {
        let mut added = vec![AllowReplacement(true)];
        for _ in 0..self.rng.usize(1..=2) {
            let edits = [
                Class("fixed"),
                Class("fixed"),
                Class("disk"),
                Class("never"),
                Class("absent"),
                Resize(4),
                Narrow,
            ];
            let (edit, name) = (self.pick(&edits), self.space_name());
            added.extend((edit == Resize(4) && self.rng.bool()).then_some(Fill(name, 1000)));
            added.push(edit);
            added.extend(self.pause(&[Moment::PodStopping, Moment::ClaimGoing, Moment::Joining]));
            let fault = self.fault();
            added.extend(self.pick(&[
                None,
                Some(fault),
                Some(fault),
                Some(AllowReplacement(false)),
            ]));
        }
        self.insert_before_deletion(steps, added);
    }

    fn insert_before_deletion(&mut self, steps: &mut Vec<Step>, added: Vec<Step>) {
        let at = self.rng.usize(..=steps.len() - usize::from(self.setup.reclaim));
        steps.splice(at..at, added);
    }

    fn count_of(&self, component: Component) -> u32 {
        if component == Metad { self.setup.metads } else { self.replicas }
    }

    fn may_have_catastrophe(&mut self) -> bool {
        !std::mem::replace(&mut self.had_catastrophe, true)
    }

    fn setting(&mut self) -> Step {
        let on = self.rng.u8(..3) > 0;
        match self.rng.u8(..14) {
            12 => InvalidSpec(on),
            13 => OtherDataPath(on),
            0 => AutoBalance(on),
            1 => AutoFailover(on),
            2 => Pause(on),
            3 | 4 => Suspend(on),
            5 | 6 if self.setup.zones > 0 => AddZone,
            7 if self.setup.zones > 0 => AnyZone(on),
            5..=8 if self.setup.narrow => Widen,
            5 | 9 => Verbosity(self.rng.u8(..3)),
            6 | 10 => ScaleGraphd(self.rng.u32(1..=3)),
            _ => {
                self.gibibytes += 5;
                Resize(self.gibibytes)
            }
        }
    }

    fn pause(&mut self, moments: &[Moment]) -> Vec<Step> {
        let short = Wait(self.rng.u32(1..6));
        match self.rng.u8(..10) {
            0..3 if !moments.is_empty() => vec![Until(self.pick(moments))],
            3..5 if !moments.is_empty() => vec![Until(self.pick(moments)), short],
            0..7 => vec![short],
            _ => vec![Wait(self.rng.u32(6..100))],
        }
    }

    fn fault(&mut self) -> Step {
        let ((component, ordinal), name) = (self.pod(), self.space_name());
        let host = self.host();
        let (write, seconds) = (self.rng.u32(1..12), self.rng.u32(2..90));
        match self.rng.u8(..100) {
            0..10 => CrashAfter(write),
            10..16 => LoseReply(write),
            16..18 => LoseRequest(write),
            18..21 => RestartOperator(seconds),
            21..29 => Lag(self.pick(&[Watch::Spec, Watch::Objects, Watch::Both]), seconds),
            29..31 => Rewind(seconds),
            31..33 => MidPass(Race::NewSpace(self.new_space())),
            33..35 => MidPass(Race::Replicas(self.new_count())),
            35..39 => DeletePod(component, ordinal),
            39..42 => Kill(component, ordinal),
            42..46 => CrashLoop(component, ordinal),
            46..49 => DrainNode(component, ordinal),
            49..53 => NodeDown(component, ordinal),
            53..55 => ZoneDown(self.rng.usize(..3)),
            55..59 => Room(self.rng.u32(..3)),
            59..61 => FillZone(self.rng.usize(..3)),
            61..63 => Quota(self.setup.hosts + self.rng.u32(..2)),
            63..65 => SlowController(seconds),
            65..69 => CreateSpace(self.new_space()),
            69..71 => DropSpace(name),
            71..75 => FailMoves(name, self.pick(&[1, 1, 3, 1000])),
            75..77 => HoldMoves(name),
            77..80 => StopJob(name),
            80..86 => {
                let remove = Foreign::Remove(host);
                let jobs = [Foreign::Compact, Foreign::WithinZones, Foreign::AcrossZones, remove];
                Submit(name, self.pick(&jobs))
            }
            86..88 => FreezeMetaLeader,
            88..90 => KillMetads,
            90..93 if self.setup.foreign_host => StopForeignHost,
            93.. if self.may_have_catastrophe() => self.pick(&[
                WipeMetads,
                DeleteClaim(host),
                DeleteClaim(host),
                DestroyNode(component, ordinal),
                DestroyNode(component, ordinal),
            ]),
            _ => KillMetaLeader,
        }
    }
}
