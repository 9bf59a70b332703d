//! `--wait`: follows a change to its end.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as core;
use nebula_crds::{Component, Finding, Movement};
use nebula_operator::{
    facts::Objects,
    kind::Kind,
    live::{api::ApiError, fold::read_kind},
    names::Names,
};

use crate::{
    Exit,
    kubernetes::{Cluster, Kubernetes},
    preview::is_refusal,
    text::{Colour, ERASE_LINE, Page, bar, is_screen, print},
};

const POLL: Duration = Duration::from_millis(400);
/// An annotation changes no generation, so for a moment status may be from before the request.
const STUCK_AFTER: Duration = Duration::from_secs(5);

/// The pods that must be replaced, each with its UID before the request.
pub(crate) type Replaced = Vec<(Component, u32, String)>;

pub(crate) fn progress(Movement { moved, left }: Movement) -> String {
    let (moved, total) = (moved.unsigned_abs(), moved.unsigned_abs() + left.unsigned_abs());
    format!("{} {moved} of {total} partition copies moved", bar(moved, total, 30))
}

/// Prints each finding once. On a screen, the bar is redrawn in place below.
#[derive(Default)]
struct Printer {
    printed: BTreeSet<String>,
    movement: Option<Movement>,
}

impl Printer {
    fn print_news(&mut self, findings: &[Finding], movement: Option<Movement>) -> Result<()> {
        let mut page = Page::for_stdout();
        let line = |movement: Movement| match is_screen() {
            true => progress(movement),
            false => format!(
                "{} of {} partition copies moved",
                movement.moved,
                movement.moved + movement.left
            ),
        };
        let before = std::mem::replace(&mut self.movement, movement);
        match (before, movement) {
            (Some(last), None) => {
                page.line(line(Movement { moved: last.moved + last.left, left: 0 }))
            }
            (_, Some(now)) if before != movement && !is_screen() => page.line(line(now)),
            _ => {}
        }
        let is_news = |finding: &&Finding| {
            // The bar has the figures of a move, and other lists shrink pod by pod.
            let about = match finding.reason.as_str() {
                "Applying" | "WaitingForJob" => return false,
                "Restarting" | "Rebuilding" => &finding.message,
                _ => &finding.reason,
            };
            finding.severity != "Notice" && self.printed.insert(about.clone())
        };
        page.findings(&findings.iter().filter(is_news).cloned().collect::<Vec<_>>());
        match is_screen() {
            true => print(&format!(
                "{ERASE_LINE}{}{}",
                page.text,
                movement.map(line).unwrap_or_default()
            )),
            false => page.print(),
        }
    }
}

pub(crate) async fn until_ready(
    kubernetes: &Kubernetes,
    names: &Names,
    replaced: &Replaced,
    timeout: Option<Duration>,
) -> Result<Exit> {
    let (started, mut printer, mut stuck_since) = (Instant::now(), Printer::default(), None);
    let end = |exit, colour, words: &str, findings: &[Finding]| {
        let mut page = Page::for_stdout();
        page.line(page.paint(colour, &format!("{}/{} {words}", names.namespace, names.cluster)));
        page.findings(findings);
        print(&format!("{}{}", if is_screen() { ERASE_LINE } else { "" }, page.text)).map(|()| exit)
    };
    loop {
        let looked = match read_progress(kubernetes, names, replaced).await {
            // A drain can take hours, in which an API server may well restart.
            Err(error) if matches!(error.code, 0 | 429 | 500..) => None,
            looked => Some(looked?.context("the cluster was deleted")?),
        };
        let mut findings = Vec::new();
        if let Some((cluster, are_replaced)) = looked.filter(|(cluster, _)| cluster.is_observed()) {
            let status = &cluster.read.status;
            findings.clone_from(&status.findings);
            let hold = findings
                .iter()
                .find(|f| ["Paused", "Suspended", "NotAdopted"].contains(&&*f.reason));
            if status.is("Ready") && are_replaced {
                printer.print_news(&[], None)?;
                return end(Exit::Done, Colour::Green, "is Ready", &[]);
            } else if let Some(hold) = hold {
                return end(
                    Exit::NotThere,
                    Colour::Yellow,
                    "is on hold:",
                    std::slice::from_ref(hold),
                );
            }
            // Status drops the figures also when a move is held up, which is not its end.
            let is_held_up = findings.iter().any(|Finding { reason, .. }| {
                is_refusal(reason) || ["MetaUnreachable", "CatalogueMismatch"].contains(&&**reason)
            });
            printer.print_news(
                &findings,
                status.storaged.movement.or(printer.movement.filter(|_| is_held_up)),
            )?;

            let is_stuck = status.is("Degraded")
                && (!status.is("Progressing") || findings.iter().any(|f| is_refusal(&f.reason)));
            stuck_since = is_stuck.then(|| stuck_since.unwrap_or_else(Instant::now));
            if stuck_since.is_some_and(|since: Instant| since.elapsed() >= STUCK_AFTER) {
                findings.retain(|finding| finding.severity == "Degraded");
                return end(Exit::NeedsAPerson, Colour::Red, "needs a person:", &findings);
            }
        }
        if timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
            return end(
                Exit::NotThere,
                Colour::Yellow,
                "is not Ready yet; the change stays in force",
                &findings,
            );
        }
        tokio::time::sleep(POLL).await;
    }
}

/// The pods are read first, so that the status is at least as new as they are.
async fn read_progress(
    kubernetes: &Kubernetes,
    names: &Names,
    replaced: &Replaced,
) -> Result<Option<(Cluster, bool)>, ApiError> {
    let mut objects = Objects::default();
    if !replaced.is_empty() {
        read_kind::<core::Pod>(&kubernetes.api, names, Kind::Pod, &mut objects).await?;
    }
    let are_replaced = replaced.iter().all(|(component, ordinal, uid)| {
        let pod = objects.components[*component].pods.get(ordinal);
        pod.is_some_and(|pod| pod.identity.uid != *uid && pod.is_up())
    });
    let cluster = kubernetes.get(&names.namespace, &names.cluster).await?;
    Ok(cluster.map(|cluster| (cluster, are_replaced)))
}
