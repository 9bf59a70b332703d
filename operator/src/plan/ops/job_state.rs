//! The life of the operator's data job in one space, as a function from its state to the next step.

/// What has become of the job of our last attempt. Each variant with a job has its id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OurJob {
    /// We have submitted none, or metad did not take it.
    None,
    /// It is queued or moving data.
    InFlight(i32),
    /// metad shows it as running, but it is done, has lost its meta leader, or is no longer wanted.
    Obsolete(i32),
    /// `can_recover` if running its unfinished moves again is the right way on.
    Failed {
        id: i32,
        can_recover: bool,
    },
    /// `in_flight` while moves that began before the stop may still be running.
    Stopped {
        id: i32,
        can_recover: bool,
        in_flight: bool,
    },
    Done,
}

/// The space's jobs, whoever submitted them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct AllJobs {
    pub(super) any_failed: bool,
    /// The newest one that can still run.
    pub(super) live: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// Nothing is left to do.
    Finish,
    Stop(i32),
    /// metad takes no new job while a failed one is on record. `report` is a job to name in status.
    StopFailed {
        report: Option<i32>,
    },
    /// Our own job is at work, and its progress is what status shows.
    Watch,
    WaitFor(i32),
    Recover(i32),
    Submit,
}

impl OurJob {
    pub(super) fn is_in_flight(self) -> bool {
        matches!(self, Self::InFlight(_) | Self::Stopped { in_flight: true, .. })
    }

    /// `is_needed` if data still has to move.
    pub(super) fn next_step(self, all: AllJobs, is_needed: bool) -> Step {
        use OurJob::*;
        match (self, is_needed) {
            (Obsolete(id), _) => Step::Stop(id),

            (Failed { id, .. }, false) => Step::StopFailed { report: Some(id) },
            (InFlight(id) | Stopped { id, in_flight: true, .. }, false) => Step::WaitFor(id),
            (None | Done | Stopped { .. }, false) => Step::Finish,

            (Failed { id, can_recover: true } | Stopped { id, can_recover: true, .. }, true) => {
                Step::Recover(id)
            }
            (_, true) if all.any_failed => Step::StopFailed { report: Option::None },
            (_, true) if self.is_in_flight() => Step::Watch,
            (_, true) => all.live.map_or(Step::Submit, Step::WaitFor),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{OurJob::*, Step::*, *};

    #[test]
    fn each_state_has_one_next_step() {
        let idle = AllJobs::default();
        let busy = |id| AllJobs { live: Some(id), ..idle };
        let failed = AllJobs { any_failed: true, ..idle };
        let stopped = |can_recover, in_flight| Stopped { id: 7, can_recover, in_flight };
        let clear = |report| StopFailed { report };
        // Our job, all jobs, and the step with and without data to move.
        let cases = [
            (None, idle, Submit, Finish),
            (None, busy(3), WaitFor(3), Finish),
            (None, failed, clear(Option::None), Finish),
            (InFlight(7), busy(7), Watch, WaitFor(7)),
            (Obsolete(7), busy(7), Stop(7), Stop(7)),
            (Failed { id: 7, can_recover: true }, failed, Recover(7), clear(Some(7))),
            (Failed { id: 7, can_recover: false }, failed, clear(Option::None), clear(Some(7))),
            (stopped(true, true), busy(7), Recover(7), WaitFor(7)),
            (stopped(false, true), busy(7), Watch, WaitFor(7)),
            (stopped(false, false), idle, Submit, Finish),
            (Done, idle, Submit, Finish),
        ];
        for (ours, all, needed, not_needed) in cases {
            assert_eq!(
                [true, false].map(|it| ours.next_step(all, it)),
                [needed, not_needed],
                "{ours:?}"
            );
        }
    }
}
