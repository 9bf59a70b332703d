//! Carries out a plan, ten partitions at a time.

use std::{collections::VecDeque, time::Duration};

use super::{
    Model, Move, Replica, SpaceId, Task, TaskResult, Trap, processes::Departure, scheduler::Phase,
};

const CONCURRENCY: usize = 10;
/// For how many of its heartbeats a host may still delete a partition that has left it.
const HEARTBEATS_TO_FORGET: u32 = 2;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MoveFaults {
    failures: u64,
    held: bool,
}

/// The progress of one plan. Tasks are named by their index in the job.
#[derive(Clone, Debug)]
pub(super) struct Moves {
    waiting: VecDeque<usize>,
    active: Vec<Active>,
    pub stopped: bool,
}

#[derive(Clone, Copy, Debug)]
struct Active {
    task: usize,
    /// `None` while it is held or hangs.
    due: Option<Duration>,
    /// Without a quorum some moves hang and others fail.
    hangs: bool,
    sent_straight_back: bool,
}

enum Outlook {
    Proceeds,
    Hangs,
    Fails,
}

impl Moves {
    pub(super) fn of(tasks: &[Task]) -> Self {
        let waiting = (0..tasks.len()).filter(|i| tasks[*i].result == TaskResult::InProgress);
        Self { waiting: waiting.collect(), active: Vec::new(), stopped: false }
    }

    pub(super) fn next_step(&self) -> Option<Duration> {
        self.active.iter().filter_map(|active| active.due).min()
    }

    /// The tasks that are under way or will yet begin.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = usize> {
        let waiting = self.waiting.iter().copied().filter(|_| !self.stopped);
        self.active.iter().map(|active| active.task).chain(waiting)
    }
}

impl Model {
    /// Fails the next `count` moves of the space as they begin; 0 clears the fault.
    pub fn fail_moves(&mut self, space: SpaceId, count: u64) {
        self.move_faults.entry(space).or_default().failures = count;
    }

    /// Fails every move of the space until `fail_moves(space, 0)`.
    pub fn fail_all_moves(&mut self, space: SpaceId) {
        self.fail_moves(space, u64::MAX);
    }

    /// Keeps the space's moves in progress, short of changing placement.
    pub fn hold_moves(&mut self, space: SpaceId) {
        self.move_faults.entry(space).or_default().held = true;
    }

    /// Lets held moves go on.
    pub fn release_moves(&mut self, space: SpaceId) {
        self.move_faults.entry(space).or_default().held = false;
        self.wake_stalled_moves();
    }

    pub(super) fn wake_stalled_moves(&mut self) {
        let due = self.now + self.timing.move_duration / 2;
        for run in self.scheduler.runs.values_mut() {
            if let Phase::Moving(moves) = &mut run.phase {
                moves.active.iter_mut().for_each(|active| active.due = active.due.or(Some(due)));
            }
        }
    }

    pub(super) fn step_moves(&mut self, moves: &mut Moves, tasks: &mut [Task]) {
        let Moves { waiting, active, stopped } = moves;
        let now = self.now;
        let mut any_ended = false;
        active.retain_mut(|active| {
            if active.due.take_if(|due| *due <= now).is_none() {
                return true;
            }
            let Some(result) = self.step_move(active, &mut tasks[active.task]) else { return true };
            end_task(tasks, active.task, result, now);
            any_ended = true;
            false
        });
        if *stopped && any_ended {
            waiting.drain(..).for_each(|index| end_task(tasks, index, TaskResult::Invalid, now));
        }
        waiting.retain(|&index| {
            let part = tasks[index].movement.part;
            let is_busy = |other: &Active| tasks[other.task].movement.part == part;
            if *stopped || active.len() == CONCURRENCY || active.iter().any(is_busy) {
                return true;
            }
            // A plan is sorted by partition, and a failure takes the partition's later moves along.
            let previous = index.checked_sub(1).map(|previous| &tasks[previous]);
            let follows_failure = previous
                .is_some_and(|t| t.movement.part == part && t.result != TaskResult::Succeeded);
            match if follows_failure { None } else { self.begin_move(index, &mut tasks[index]) } {
                Some(begun) => active.push(begun),
                None => end_task(tasks, index, TaskResult::Failed, now),
            }
            false
        });
    }

    fn begin_move(&mut self, index: usize, task: &mut Task) -> Option<Active> {
        let Move { space, part, target, .. } = &task.movement;
        task.started = Some(self.now);
        if let Some(faults) = self.move_faults.get_mut(space).filter(|faults| faults.failures > 0) {
            faults.failures -= 1;
            return None;
        }
        let hangs = self.rng.bool();
        if !task.placed && matches!(self.outlook(&task.movement, hangs), Outlook::Fails) {
            return None;
        }
        let departure = self.running.get(target).and_then(|p| p.given_up.get(&(*space, *part)));
        let sent_straight_back = departure.is_some_and(|d| !d.heard || self.now < d.settles_at);
        let copying = self.timing.move_duration * self.rng.u32(65..=90) / 100;
        Some(Active { task: index, due: Some(self.now + copying), hangs, sent_straight_back })
    }

    /// Returns the task's result once it has one.
    fn step_move(&mut self, active: &mut Active, task: &mut Task) -> Option<TaskResult> {
        if task.placed {
            return Some(TaskResult::Succeeded);
        } else if self.move_faults.get(&task.movement.space).is_some_and(|faults| faults.held) {
            return None;
        }
        match self.outlook(&task.movement, active.hangs) {
            Outlook::Fails => return Some(TaskResult::Failed),
            Outlook::Hangs => return None,
            Outlook::Proceeds => {}
        }
        task.placed = true;
        self.hand_over(&task.movement, active.sent_straight_back);
        active.due = Some(self.now + self.timing.move_duration / 10);
        active.sent_straight_back.then_some(TaskResult::Failed)
    }

    fn outlook(&self, movement: &Move, hangs: bool) -> Outlook {
        let Move { space, part, source, target } = movement;
        let Some(part) = self.catalogue.partition(*space, *part) else { return Outlook::Fails };
        // metad skips a peer that is OFFLINE, but trips over one that is dead and still ONLINE.
        let dead_but_online = |peer| self.serving_volume(peer).is_none() && self.is_online(peer);
        if !part.peers.contains(source)
            || part.peers.contains(target)
            || self.serving_volume(target).is_none()
            || part.peers.iter().any(dead_but_online)
            || self.live_holders(part).next().is_none()
        {
            Outlook::Fails
        } else if self.has_quorum(part) {
            Outlook::Proceeds
        } else if hangs {
            Outlook::Hangs
        } else {
            Outlook::Fails
        }
    }

    /// Changes placement and deletes the source's copy.
    fn hand_over(&mut self, movement: &Move, sent_straight_back: bool) {
        let Move { space, part, source, target } = movement;
        if !self.is_registered(target) {
            self.spring(Trap::LandedOnUnregisteredHost(movement.clone()));
        }
        if sent_straight_back {
            self.spring(Trap::MovedStraightBack(movement.clone()));
        }
        self.with_partition(*space, *part, |model, part| {
            part.peers.retain(|peer| peer != source);
            part.peers.push(target.clone());
            part.replicas.retain(|replica| replica.host != *source);
            let volume = model.serving_volume(target).filter(|_| !sent_straight_back).cloned();
            part.replicas.extend(volume.map(|volume| Replica { host: target.clone(), volume }));
            if part.replicas.is_empty() {
                model.mark_lost(*space, part);
            } else if part.leader.as_ref() == Some(source) {
                model.elect_any_holder(part);
            }
            model.review_partition(part);
        });
        if let Some(process) = self.running.get_mut(source).filter(|process| process.serving) {
            let settles_at = self.now + process.heartbeat() * HEARTBEATS_TO_FORGET;
            process.given_up.insert((*space, *part), Departure { heard: false, settles_at });
        }
        // Real targets crashed in two such runs of five.
        if sent_straight_back && self.rng.u8(..5) < 2 {
            self.stop(target);
        }
        self.expect_news();
    }
}

fn end_task(tasks: &mut [Task], index: usize, result: TaskResult, now: Duration) {
    let task = &mut tasks[index];
    task.result = result;
    task.stopped = Some(now);
}
