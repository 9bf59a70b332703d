//! A report, for people.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nebula_operator::{load::Load, names::ranges, words::counted};

use super::report::{ComponentRow, HostRow, Report};
use crate::{
    text::{Cell, Colour, Page, bar},
    wait::progress,
};

/// With more hosts than this, those that are alike share a row.
const MOST_SINGLE_ROWS: usize = 9;
const BAR: usize = 8;
const LONGEST_RANGES: usize = 16;

/// By node, or why there are none.
pub(super) type Loads = Result<BTreeMap<String, Load>, String>;

fn plain(text: impl ToString) -> Cell {
    (text.to_string(), None)
}

fn or_dash(text: Option<&str>) -> Cell {
    plain(text.unwrap_or("-"))
}

fn colour_of(state: &str) -> Colour {
    match state {
        "Ready" | "ONLINE" => Colour::Green,
        "Degraded" | "OFFLINE" | "UNREGISTERED" | "Crashing" | "NoImage" => Colour::Red,
        _ => Colour::Yellow,
    }
}

fn state(state: &str) -> Cell {
    (state.into(), Some(colour_of(state)))
}

fn ready(component: &ComponentRow) -> Cell {
    let colour = (component.ready != component.wanted).then_some(Colour::Yellow);
    (format!("{}/{}", component.ready, component.wanted), colour)
}

pub(super) fn list(page: &mut Page, reports: &[Report]) {
    let row = |report: &Report| {
        let cause = report.findings.first().map(|finding| finding.reason.as_str());
        let names = [plain(&report.namespace), plain(&report.name), state(report.state)];
        names
            .into_iter()
            .chain(report.components.iter().map(ready))
            .chain([or_dash(cause)])
            .collect()
    };
    let heads = ["NAMESPACE", "NAME", "STATE", "METAD", "STORAGED", "GRAPHD", "REASON"];
    page.table(&heads, reports.iter().map(row).collect());
}

/// Only the wide form has `loads`, and it gives every host a row.
pub(super) fn one(page: &mut Page, report: &Report, loads: Option<&Loads>) {
    headline(page, report);
    page.line("");
    let component = |component: &ComponentRow| {
        let others = component.others.iter().map(|(state, count)| format!("{count} {state}"));
        let others = others.collect::<Vec<_>>().join(", ");
        vec![
            plain(component.name),
            ready(component),
            or_dash(component.version.as_deref()),
            plain(others),
        ]
    };
    page.table(
        &["COMPONENT", "READY", "VERSION", ""],
        report.components.iter().map(component).collect(),
    );
    page.line("");
    hosts(page, report, loads);

    if !report.findings.is_empty() {
        page.line("");
    }
    if let Some(movement) = report.movement {
        page.line(progress(movement));
    }
    page.findings(&report.findings);
    if let Some(grave) = report.findings.iter().find(|finding| finding.severity == "Degraded") {
        let link = format!("Runbook: docs/runbook.md#{}", grave.reason.to_lowercase());
        page.line(page.paint(Colour::Dim, &link));
    }
}

fn headline(page: &mut Page, report: &Report) {
    let timed_by = match report.state {
        "Paused" | "Suspended" | "NotAdopted" | "Unobserved" => None,
        state => report.condition(state).and_then(|it| it.last_transition_time.as_ref()),
    };
    let lasted = timed_by.map(|since| format!(" for {}", age(since.0))).unwrap_or_default();
    let available = report.condition("Available");
    let serves = available.is_some_and(|available| available.status == "True");
    page.line(format!(
        "{}  {}{lasted}{}",
        page.paint(Colour::Bold, &format!("{}/{}", report.namespace, report.name)),
        page.paint(colour_of(report.state), report.state),
        if serves { ", serving queries" } else { "" },
    ));
    if let Some(outage) = available.filter(|_| !serves) {
        page.paragraph(
            &format!("Unavailable ({}): ", outage.reason),
            Some(Colour::Red),
            &outage.message,
        );
    }
    if let Some(backups) = &report.backups {
        let good = backups.last_good.map_or("none".into(), |began| format!("{} ago", age(began)));
        let failure = backups
            .failed
            .as_ref()
            .map(|name| page.paint(Colour::Red, &format!("; the newest, {name}, failed")));
        page.line(format!("Last good backup: {good}{}", failure.unwrap_or_default()));
    }
    if report.state == "Unobserved" {
        page.line(
            "The operator has not reported on the latest spec. If this lasts, check that it runs.",
        );
    }
}

fn age(since: Timestamp) -> String {
    match Timestamp::now().duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn hosts(page: &mut Page, report: &Report, loads: Option<&Loads>) {
    let groups = match loads.is_some() || report.hosts.len() <= MOST_SINGLE_ROWS {
        true => report.hosts.iter().map(|host| vec![host]).collect(),
        false => alike(&report.hosts),
    };
    // Each column has one scale and one width, so that the bars can be compared.
    let meters = |count: fn(&HostRow) -> u32| {
        let most = report.hosts.iter().map(count).max().unwrap_or(0);
        let spans = groups.iter().map(|group| {
            let counts = || group.iter().map(|host| count(host));
            let (low, high) = (counts().min().unwrap_or(0), counts().max().unwrap_or(0));
            let span = if low == high { low.to_string() } else { format!("{low}-{high}") };
            if group[0].meta.is_some() {
                format!("{} {span}", bar(high, most, BAR))
            } else {
                "-".into()
            }
        });
        spans.map(plain).collect::<Vec<_>>()
    };
    let meters = meters(|host| host.partitions).into_iter().zip(meters(|host| host.leaders));
    let rows = groups.iter().zip(meters).map(|(group, (partitions, leaders))| {
        let first = group[0];
        let pod = format!("{}{}", first.pod, if first.leaving { ", leaving" } else { "" });
        let mut row = vec![
            plain(label(group)),
            shared(group.iter().map(|host| &host.zone), "zone"),
            shared(group.iter().map(|host| &host.node), "node"),
            state(&pod),
            first.meta.as_deref().map_or(plain("-"), state),
            partitions,
            leaders,
        ];
        row.extend(loads.map(|loads| node_load(first, loads)));
        row
    });
    let mut heads = vec!["STORAGED", "ZONE", "NODE", "POD", "META", "PARTITIONS", "LEADERS"];
    heads.extend(loads.map(|_| "NODE CPU/MEM"));
    page.table(&heads, rows.collect());
    if let Some(Err(cause)) = loads {
        page.paragraph("No node load: ", Some(Colour::Dim), cause);
    }
    let lags = report.hosts.iter().any(|host| host.leaders > host.partitions);
    let notes = [
        (
            groups.len() < report.hosts.len(),
            "Hosts that are alike share a row; -o wide lists each.",
        ),
        (lags, "Leader counts can be a minute old."),
    ];
    let notes: Vec<_> =
        notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
    if !notes.is_empty() {
        page.line(page.paint(Colour::Dim, &notes.join(" ")));
    }
}

fn node_load(host: &HostRow, loads: &Loads) -> Cell {
    let load = host.node.as_ref().and_then(|node| loads.as_ref().ok()?.get(node));
    let text = load.map(|load| format!("{:.0}%/{:.0}%", load.cpu * 100.0, load.memory * 100.0));
    or_dash(text.as_deref())
}

/// Groups hosts by state, and keeps apart those with far more or less than is usual. Zones are
/// kept apart too while that leaves few rows.
fn alike(hosts: &[HostRow]) -> Vec<Vec<&HostRow>> {
    let median = |count: fn(&HostRow) -> u32| {
        let mut counts: Vec<_> =
            hosts.iter().filter(|host| host.partitions > 0).map(count).collect();
        counts.sort_unstable();
        counts.get(counts.len() / 2).copied().unwrap_or(0)
    };
    let (partitions, leaders) = (median(|host| host.partitions), median(|host| host.leaders));
    let skew = |count: u32, usual: u32| {
        (count.abs_diff(usual) > (usual / 2).max(2)).then_some(count > usual)
    };
    let grouped = |by_zone: bool| {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for host in hosts {
            let load = (host.partitions > 0)
                .then(|| (skew(host.partitions, partitions), skew(host.leaders, leaders)));
            let foreign = host.ordinal.is_none().then_some(&host.name);
            let zone = host.zone.as_ref().filter(|_| by_zone);
            groups
                .entry((foreign, host.leaving, host.pod, &host.meta, load, zone))
                .or_default()
                .push(host);
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| (group[0].ordinal.is_none(), group[0].ordinal));
        groups
    };
    Some(grouped(true))
        .filter(|groups| groups.len() <= MOST_SINGLE_ROWS)
        .unwrap_or_else(|| grouped(false))
}

/// The ordinals of a group, or its first few and its size.
fn label(group: &[&HostRow]) -> String {
    let ranges = ranges(group.iter().filter_map(|host| host.ordinal));
    match ranges.join(",") {
        none if none.is_empty() => group[0].name.clone(),
        all if all.len() <= LONGEST_RANGES => all,
        _ => format!("{},… ({} hosts)", ranges[..2].join(","), group.len()),
    }
}

fn shared<'a>(values: impl Iterator<Item = &'a Option<String>>, noun: &str) -> Cell {
    let values: BTreeSet<_> = values.flatten().collect();
    match values.len() {
        0 | 1 => or_dash(values.first().map(|value| value.as_str())),
        count => plain(counted(count, noun)),
    }
}
