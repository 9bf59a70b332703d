//! The four conditions.

use jiff::Timestamp;
use nebula_crds::{Component, Condition, Finding, NebulaClusterStatus};

use crate::{
    facts::{Observed, stored_time},
    plan::{Plan, Reason, Severity},
};

const MOST_FINDINGS: usize = 20;
const FINDINGS_IN_A_MESSAGE: usize = 4;
/// An event's note holds 1 kB.
const LONGEST_MESSAGE: usize = 900;

/// A condition's status, reason and message.
pub(super) type Verdict = (bool, String, String);

/// The reasons as findings, the most severe first. Among the Progressing ones, those that name an
/// operation come before plain waits.
pub(super) fn findings(reasons: &[Reason], stalled: &[Reason]) -> Vec<Finding> {
    let is_mere_wait = |reason: &Reason| {
        matches!(
            reason,
            Reason::PodsStarting { .. }
                | Reason::MetaUnreachable { first_start: true, .. }
                | Reason::PodsLeaving(_)
                | Reason::Applying(_)
                | Reason::WaitingForJob { .. }
        )
    };
    let severity = |reason: &Reason| {
        if stalled.contains(reason) { Severity::Degraded } else { reason.severity() }
    };
    let mut reasons: Vec<_> = reasons.iter().collect();
    // A stalled wait is often the result of another finding, which then comes first.
    reasons.sort_by_key(|reason| (severity(reason), reason.severity(), is_mere_wait(reason)));
    let finding = |reason: &Reason| {
        let mut message = match reason.deadline().filter(|_| stalled.contains(reason)) {
            Some(limit) => {
                format!("no progress for over {} minutes: {reason}", limit.as_secs() / 60)
            }
            None => reason.to_string(),
        };
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Finding {
            severity: <&str>::from(severity(reason)).into(),
            reason: reason.code().into(),
            message,
        }
    };
    reasons.into_iter().take(MOST_FINDINGS).map(finding).collect()
}

pub(super) fn all(
    seen: &Observed,
    plan: &Plan,
    findings: &[Finding],
    stored: &NebulaClusterStatus,
) -> Vec<Condition> {
    let hold = plan.reasons.iter().find(|reason| {
        matches!(reason, Reason::Paused | Reason::Suspended | Reason::NotAdopted(_))
    });
    let available = available(seen);
    let mut progressing = summary(findings, Severity::Progressing);
    let suspended = plan.reasons.contains(&Reason::Suspended).then(idle);
    let unready = summary(findings, Severity::Degraded).or(progressing.clone()).or(suspended);
    let ready = match (hold, unready) {
        // A cluster that is not adopted yet is Ready whenever it is Available.
        (Some(hold @ Reason::NotAdopted(_)), _) => {
            (available.0, hold.code().into(), hold.to_string())
        }
        (Some(hold @ Reason::Suspended), _) | (Some(hold), Some(_)) => {
            (false, hold.code().into(), hold.to_string())
        }
        (None, Some((_, reason, message))) => (false, reason, message),
        (_, None) => (true, "Ready".into(), "the cluster is as the spec asks".into()),
    };
    if let Some(hold) = hold {
        progressing = Some((false, hold.code().into(), hold.to_string()));
    }
    let verdicts = [
        ("Ready", ready),
        ("Available", available),
        ("Progressing", progressing.unwrap_or_else(idle)),
        (
            "Degraded",
            summary(findings, Severity::Degraded).unwrap_or((
                false,
                "AsExpected".into(),
                "nothing needs a person".into(),
            )),
        ),
    ];
    verdicts
        .map(|(kind, verdict)| {
            condition(kind, verdict, seen.lifecycle.generation, seen.now, stored)
        })
        .into()
}

pub(super) fn idle() -> Verdict {
    (false, "Idle".into(), "nothing is under way".into())
}

fn summary(findings: &[Finding], severity: Severity) -> Option<Verdict> {
    let matching: Vec<_> =
        findings.iter().filter(|finding| finding.severity == <&str>::from(severity)).collect();
    let messages: Vec<_> = matching
        .iter()
        .take(FINDINGS_IN_A_MESSAGE)
        .map(|finding| finding.message.as_str())
        .collect();
    Some((true, matching.first()?.reason.clone(), messages.join(". ")))
}

fn available(seen: &Observed) -> Verdict {
    let components = &seen.objects.components;
    if !components[Component::Graphd].pods.values().any(|pod| pod.is_up()) {
        return (false, "NoGraphd".into(), "no graphd is ready".into());
    }
    let catalogue = match &seen.meta {
        Ok(catalogue) => catalogue,
        Err(error) => return (false, "MetaUnreachable".into(), error.clone()),
    };
    // A dead host stays ONLINE for a while, so its pod must be up too.
    let is_up = |index: &&u32| {
        let host = catalogue.at(**index);
        host.online
            && host.ordinal.is_none_or(|o| {
                components[Component::Storaged].pods.get(&o).is_some_and(|pod| pod.daemon_is_up())
            })
    };
    for space in &catalogue.spaces {
        let short = space
            .partitions
            .iter()
            .filter(|p| p.hosts.iter().filter(is_up).count() * 2 <= p.hosts.len());
        let short: crate::plan::List = short.map(|partition| partition.id.to_string()).collect();
        if !short.0.is_empty() {
            return (
                false,
                "NoMajority".into(),
                format!("in space `{}`, partitions {short} have no majority", space.name),
            );
        }
    }
    (true, "Available".into(), "queries can be served".into())
}

pub(super) fn condition(
    kind: &str,
    (status, reason, message): Verdict,
    generation: i64,
    now: Timestamp,
    stored: &NebulaClusterStatus,
) -> Condition {
    let before = stored.condition(kind).cloned().unwrap_or_default();
    let status = if status { "True" } else { "False" }.to_owned();
    let mut condition = Condition {
        kind: kind.into(),
        status,
        reason,
        message,
        observed_generation: generation,
        ..before.clone()
    };
    if condition != before {
        condition.last_update_time = Some(stored_time(now));
    }
    if condition.status != before.status {
        condition.last_transition_time = Some(stored_time(now));
    }
    condition
}
