//! Remembers the writes that keep failing, so that they are tried less often and status says so.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::Failure;
use crate::plan::Reason;

/// A conflict passes as soon as the caches have caught up. One that lasts this long is a refusal
/// that a webhook or a policy has given that status code.
const LASTING_CONFLICT: Duration = Duration::from_secs(10);

/// By the description of the action. An entry lasts while every pass meets the failure.
#[derive(Clone, Debug, Default)]
pub(super) struct Backoff {
    generation: i64,
    failing: BTreeMap<String, Failing>,
}

#[derive(Clone, Debug)]
struct Failing {
    failure: Failure,
    since: Timestamp,
    retry_at: Timestamp,
}

fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

impl Backoff {
    /// An edit may be the remedy, so it gets a try at once.
    pub(super) fn follow_spec(&mut self, generation: i64) {
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.failing.clear();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.failing.is_empty()
    }

    /// The action's last failure, if it is too soon to try it again.
    pub(super) fn holds_back(&self, action: &str, now: Timestamp) -> Option<Failure> {
        self.failing.get(action).filter(|it| now < it.retry_at).map(|it| it.failure.clone())
    }

    /// Takes the failures of one pass. A refused write waits for as long as it has been failing,
    /// up to `longest`, so the waits double.
    pub(super) fn record(
        &mut self,
        failures: Vec<(String, Failure)>,
        now: Timestamp,
        longest: Duration,
    ) {
        let mut before = std::mem::take(&mut self.failing);
        for (action, failure) in failures {
            let failing = match before.remove(&action) {
                Some(held_back) if now < held_back.retry_at => held_back,
                earlier => {
                    let since = earlier.map_or(now, |earlier| earlier.since);
                    let wait = match failure {
                        Failure::Conflict(_) | Failure::Refused(_) => {
                            between(since, now).min(longest)
                        }
                        Failure::Outdated | Failure::Transient(_) => Duration::ZERO,
                    };
                    Failing { failure, since, retry_at: now.checked_add(wait).unwrap_or(now) }
                }
            };
            self.failing.insert(action, failing);
        }
    }

    /// What status says of the failures, each with whether it has passed its deadline.
    pub(super) fn reasons(&self, now: Timestamp) -> impl Iterator<Item = (Reason, bool)> {
        self.failing.iter().filter_map(move |(action, failing)| {
            let (action, age) = (action.clone(), between(failing.since, now));
            let reason = match failing.failure.clone() {
                Failure::Outdated => return None,
                Failure::Conflict(_) if age < LASTING_CONFLICT => return None,
                Failure::Transient(error) => Reason::Retrying { action, error },
                Failure::Conflict(error) | Failure::Refused(error) => {
                    Reason::WriteRefused { action, error }
                }
            };
            let is_stalled = reason.deadline().is_some_and(|deadline| age >= deadline);
            Some((reason, is_stalled))
        })
    }

    /// When a write that met a changed object is due again.
    pub(super) fn next_try(&self, now: Timestamp) -> Option<Duration> {
        let raced = |it: &&Failing| matches!(it.failure, Failure::Outdated | Failure::Conflict(_));
        self.failing.values().filter(raced).map(|it| between(now, it.retry_at)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tries in a minute of ten passes a second, and the reasons at its end.
    fn minute_of(failure: &Failure) -> (usize, Vec<&'static str>) {
        let (mut backoff, mut tries) = (Backoff::default(), 0);
        let times = (0..=600).map(|tick| Timestamp::from_millisecond(tick * 100).unwrap());
        for now in times {
            tries += usize::from(backoff.holds_back("write", now).is_none());
            backoff.record(vec![("write".into(), failure.clone())], now, Duration::from_secs(20));
        }
        let reasons = backoff.reasons(Timestamp::from_second(60).unwrap());
        (tries, reasons.map(|(reason, _)| reason.code()).collect())
    }

    #[test]
    fn a_write_that_keeps_being_refused_is_tried_seldom_and_reported() {
        for failure in [Failure::Refused("no".into()), Failure::Conflict("no".into())] {
            assert_eq!(minute_of(&failure), (11, vec!["WriteRefused"]));
        }
        assert_eq!(minute_of(&Failure::Transient("later".into())), (601, vec!["Retrying"]));
    }

    #[test]
    fn a_passing_conflict_is_tried_again_at_once_and_not_reported() {
        let (mut backoff, now) = (Backoff::default(), Timestamp::UNIX_EPOCH);
        backoff.record(vec![("write".into(), Failure::Conflict("no".into()))], now, Duration::MAX);
        assert_eq!(
            (backoff.next_try(now), backoff.reasons(now).count()),
            (Some(Duration::ZERO), 0)
        );
    }
}
