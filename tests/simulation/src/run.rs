//! Runs stories, and shrinks those that fail.

use std::{
    fmt,
    ops::{AddAssign, ControlFlow, Range},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use crate::{Excused, Moment, Reach, Rule, Setup, Step, Story, Violation, world::World};

/// What runs did.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    /// The stories that kept every rule.
    pub runs: u64,
    /// Those of them that ended Ready or deleted. The others need a restore, or work outside Kubernetes.
    pub ready: u64,
    /// The operator's passes.
    pub passes: u64,
    /// Its writes, to status too.
    pub writes: u64,
    /// Simulated time.
    pub time: Duration,
    /// A digest of every write and its time, and of every finding.
    pub digest: u64,
    /// The harm that the checker let pass.
    pub excused: Excused,
}

impl AddAssign for Stats {
    fn add_assign(&mut self, other: Self) {
        self.runs += other.runs;
        self.ready += other.ready;
        self.passes += other.passes;
        self.writes += other.writes;
        self.time += other.time;
        self.excused += other.excused;
        self.digest = self.digest.wrapping_add(other.digest);
    }
}

/// A story that breaks a rule.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The story.
    pub story: Story,
    /// The rule, and how it was broken.
    pub violation: Violation,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}: {}\n{}", self.story.seed, self.violation, self.story)
    }
}

impl Story {
    /// Plays the steps, heals every fault and lets the cluster settle, checking every rule.
    pub fn run(&self) -> Result<Stats, Violation> {
        self.play(false)
    }

    /// The same, printing each step and write.
    pub fn trace(&self) -> Result<Stats, Violation> {
        self.play(true)
    }

    fn play(&self, traces: bool) -> Result<Stats, Violation> {
        let played = catch_unwind(AssertUnwindSafe(|| {
            let mut world = World::start(&self.setup, self.seed, traces);
            self.steps.iter().for_each(|step| world.take(*step));
            world.finish();
            world
        }));
        let world = played.map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Violation { rule: Rule::NoPanic, detail: text.unwrap_or_default().into() }
        })?;
        let stats = Stats {
            runs: 1,
            ready: (world.is_at(Moment::Ready) || world.resource.is_gone()).into(),
            passes: world.operator.passes,
            writes: world.operator.writes,
            time: world.now,
            excused: world.history.excused,
            digest: std::hash::Hasher::finish(&world.operator.digest),
        };
        world.violation.map_or(Ok(stats), Err)
    }

    /// The stories that are simpler by one thing.
    fn simpler(&self) -> Vec<Self> {
        let with = |change: &dyn Fn(&mut Self)| {
            let mut story = self.clone();
            change(&mut story);
            story
        };
        let mut stories = Vec::new();
        for index in (0..self.steps.len()).rev() {
            stories.push(with(&|story| _ = story.steps.remove(index)));
        }
        for index in 0..self.setup.spaces.len() {
            stories.push(with(&|story| _ = story.setup.spaces.remove(index)));
        }
        let plainer: [fn(&mut Setup); 10] = [
            |setup| setup.zones = 0,
            |setup| setup.metads = 3,
            |setup| setup.auto_balance = false,
            |setup| setup.auto_failover = false,
            |setup| setup.retain = false,
            |setup| setup.reclaim = false,
            |setup| setup.volumes = Reach::Zone,
            |setup| setup.log_volume = false,
            |setup| setup.narrow = false,
            |setup| setup.foreign_host = false,
        ];
        stories.extend(plainer.map(|change| with(&|story| change(&mut story.setup))));
        for (index, step) in self.steps.iter().enumerate() {
            if let Step::Wait(seconds @ 8..) = *step {
                stories.push(with(&|story| story.steps[index] = Step::Wait(seconds / 2)));
            }
        }
        stories.retain(|story| story != self);
        stories
    }
}

impl Failure {
    /// Takes away whatever the story can lose and still break the same rule.
    pub fn shrunk(mut self) -> Self {
        // Each sweep goes on from where it succeeded, and the last finds nothing.
        let (mut index, mut has_shrunk) = (0, false);
        loop {
            match self.story.simpler().into_iter().nth(index) {
                None if !has_shrunk => return self,
                None => (index, has_shrunk) = (0, false),
                Some(story) => match story.run() {
                    Err(violation) if violation.rule == self.violation.rule => {
                        (self, has_shrunk) = (Self { story, violation }, true);
                    }
                    _ => index += 1,
                },
            }
        }
    }
}

/// Runs the story of each seed, until `on_failure` breaks off.
pub fn search(
    seeds: Range<u64>,
    threads: usize,
    on_failure: impl FnMut(Failure) -> ControlFlow<()> + Send,
) -> Stats {
    let (next, on_failure) = (AtomicU64::new(seeds.start), Mutex::new(on_failure));
    let work = || {
        let mut stats = Stats::default();
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds.end {
                return stats;
            }
            let story = Story::random(seed);
            match story.run() {
                Ok(more) => stats += more,
                Err(violation) => {
                    let mut on_failure = on_failure.lock().expect("no handler has panicked");
                    if on_failure(Failure { story, violation }).is_break() {
                        next.store(seeds.end, Ordering::Relaxed);
                    }
                }
            }
        }
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        let mut total = Stats::default();
        workers.into_iter().for_each(|one| total += one.join().expect("a run catches its panics"));
        total
    })
}
