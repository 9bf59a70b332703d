//! Turns the planner's many actions into the few steps that a person wants to read.

use nebula_crds::Component::{self, Storaged};
use nebula_operator::{
    desired::Desired,
    names::pod_ranges,
    plan::{Action, List, PodRef, TemplateChange, Why},
    report::describe,
    words::counted,
};
use serde::Serialize;

/// Actions of one kind that follow each other.
#[derive(Serialize)]
pub(crate) struct Step {
    /// The name of the action, which is also the reason of its event.
    pub(crate) action: &'static str,
    pub(crate) summary: String,
    /// The pods, claims, spaces or other objects that it is about, in order.
    pub(crate) targets: Vec<String>,
    /// The fewest partition copies that must move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) copies: Option<u32>,
}

/// A step under construction.
struct Group {
    first: Action,
    /// What actions of one kind must share to be one step.
    grouping_key: String,
    targets: Vec<String>,
    ordinals: Vec<u32>,
    copies: u32,
}

enum Entry {
    Actions(Group),
    Wait(String),
}

#[derive(Default)]
pub(super) struct Steps {
    entries: Vec<Entry>,
    /// The first entry that this pass has added to.
    pass_begins: usize,
}

impl Steps {
    /// The actions of one pass are independent, so any of them may join any other, or the last step.
    pub(super) fn begin_pass(&mut self) {
        self.pass_begins = self.entries.len().saturating_sub(1);
    }

    pub(super) fn add_wait(&mut self, summary: String) {
        self.entries.push(Entry::Wait(summary));
        self.begin_pass();
    }

    pub(super) fn add(&mut self, desired: &Desired, action: &Action, copies: u32) {
        let Some((grouping_key, target, ordinal)) = classify(desired, action) else { return };
        let alike = self.entries[self.pass_begins..].iter_mut().find_map(|entry| match entry {
            Entry::Actions(group)
                if name(&group.first) == name(action) && group.grouping_key == grouping_key =>
            {
                Some(group)
            }
            _ => None,
        });
        let Some(group) = alike else {
            let (targets, ordinals) = (vec![target], ordinal.into_iter().collect());
            let group = Group { first: action.clone(), grouping_key, targets, ordinals, copies };
            return self.entries.push(Entry::Actions(group));
        };
        group.copies += copies;
        if !group.targets.contains(&target) {
            group.targets.push(target);
            group.ordinals.extend(ordinal);
        }
    }

    pub(super) fn finish(self, desired: &Desired) -> Vec<Step> {
        let step = |entry| match entry {
            Entry::Wait(summary) => Step { action: "Wait", summary, targets: vec![], copies: None },
            Entry::Actions(group) => Step {
                action: name(&group.first),
                summary: summary(desired, &group),
                copies: matches!(group.first, Action::MoveData { .. }).then_some(group.copies),
                targets: group.targets,
            },
        };
        self.entries.into_iter().map(step).collect()
    }
}

fn name(action: &Action) -> &'static str {
    action.into()
}

/// What an action must share with others to be one step, its target and its ordinal. `None` for the
/// operator's own bookkeeping.
fn classify(desired: &Desired, action: &Action) -> Option<(String, String, Option<u32>)> {
    let names = &desired.names;
    let of_pod = |pod: &PodRef, detail: String| {
        let target = names.pod(pod.component, pod.ordinal);
        (format!("{} {detail}", pod.component), target, Some(pod.ordinal))
    };
    let alone = |target: String| (describe(desired, action), target, None);
    let together = |target: String| (String::new(), target, None);
    Some(match action {
        Action::WriteObject { key: (kind, name), .. }
        | Action::AdoptObject { key: (kind, name), .. }
        | Action::DeleteObject { key: (kind, name), .. } => together(format!("{kind} {name}")),
        Action::CreateWorkload { component, .. }
        | Action::ScaleWorkload { component, .. }
        | Action::OrphanWorkload { component, .. }
        | Action::DeleteWorkload { component, .. } => alone(names.workload(*component)),
        Action::WriteTemplate { component, change: TemplateChange::Desired { .. }, .. } => {
            together(component.to_string())
        }
        Action::AdoptPod { pod, .. } | Action::RelabelPod { pod, .. } => of_pod(pod, String::new()),
        // One pod at a time loses its volumes, so each follows the step that deletes its own claims.
        Action::DeletePod { pod, why: Why::NewClaims, .. } => of_pod(pod, pod.ordinal.to_string()),
        Action::DeletePod { pod, why, .. } | Action::EvictPod { pod, why, .. } => {
            of_pod(pod, why.to_string())
        }
        Action::SetFlags { pod, values } => of_pod(pod, format!("{values:?}")),
        Action::GrowClaim { claim, .. } | Action::DeleteClaim { claim, .. } => {
            let size = match action {
                Action::GrowClaim { template, .. } => template.quantity(),
                _ => String::new(),
            };
            let target = names.claim(&claim.template, claim.component, claim.ordinal);
            (format!("{} {size}", claim.component), target, Some(claim.ordinal))
        }
        Action::RegisterHost { ordinal, .. } | Action::DropHost { ordinal, .. } => {
            (String::new(), names.pod(Storaged, *ordinal), Some(*ordinal))
        }
        Action::AddZoneToSpace { space, zone } => (zone.clone(), space.name.clone(), None),
        Action::MoveData { space, emptying, .. } => {
            (format!("{emptying:?}"), space.name.clone(), None)
        }
        Action::ReceiveCatalogue { claim, .. } => alone(names.pod(claim.component, claim.ordinal)),
        Action::BalanceLeaders { .. } => together(names.cluster.clone()),
        _ => return None,
    })
}

fn summary(desired: &Desired, group: &Group) -> String {
    let pods = |component: Component| {
        pod_ranges(&desired.names.workload(component), group.ordinals.iter().copied())
    };
    let (count, targets) = (group.targets.len(), List(group.targets.clone()));
    let spaces = || {
        let quoted: List = group.targets.iter().map(|space| format!("`{space}`")).collect();
        format!("{} {quoted}", if count == 1 { "space" } else { "spaces" })
    };
    match &group.first {
        Action::WriteObject { .. } => format!("write {targets}"),
        Action::AdoptObject { .. } => format!("adopt {targets}"),
        Action::DeleteObject { .. } => format!("delete {targets}"),
        Action::CreateWorkload { replicas, .. } => {
            format!("create StatefulSet {targets} with {}", counted(replicas, "pod"))
        }
        Action::WriteTemplate { .. } => format!("write the pod template of {targets}"),
        Action::AdoptPod { pod, .. } => format!("adopt {}", pods(pod.component)),
        Action::RelabelPod { pod, .. } => format!("relabel {}", pods(pod.component)),
        Action::DeletePod { pod, why, .. } => {
            format!("replace {}: {}", pods(pod.component), cause(*why, count))
        }
        Action::EvictPod { pod, why, .. } => {
            let pace = if count > 1 { ", one at a time" } else { "" };
            let hands_over = pod.component == Storaged
                && desired.spec.storaged.enable_force_update != Some(true);
            let leaders = if hands_over { ", after handing over leaders" } else { "" };
            format!("restart {}{pace}{leaders}: {}", pods(pod.component), cause(*why, count))
        }
        Action::SetFlags { pod, values } => {
            let flags: List =
                values.iter().map(|(flag, value)| format!("{flag}={value}")).collect();
            format!("set {flags} on {}, with no restart", pods(pod.component))
        }
        Action::GrowClaim { claim, template } => {
            let (claims, size) = (counted(count, "volume claim"), template.quantity());
            format!("grow {claims} of {} to {size}", pods(claim.component))
        }
        Action::DeleteClaim { claim, .. } => {
            format!("delete {} of {}", counted(count, "volume claim"), pods(claim.component))
        }
        Action::RegisterHost { .. } => format!("register {} with metad", pods(Storaged)),
        Action::DropHost { .. } => format!("unregister {} from metad", pods(Storaged)),
        Action::AddZoneToSpace { zone, .. } => format!("add zone {zone} to {}", spaces()),
        Action::MoveData { emptying, .. } => {
            let wanted = desired.components[Storaged].replicas;
            let hosts = |ordinals: Vec<u32>| {
                (!ordinals.is_empty())
                    .then(|| pod_ranges(&desired.names.workload(Storaged), ordinals))
            };
            let (staying, leaving) = emptying.iter().partition(|ordinal| **ordinal < wanted);
            let what =
                hosts(leaving).map_or("spread data".into(), |hosts| format!("drain {hosts}"));
            let spared = hosts(staying)
                .map(|hosts| format!("; to be safe, the job leaves {hosts} empty"))
                .unwrap_or_default();
            format!("{what}: move about {} partition copies of {}{spared}", group.copies, spaces())
        }
        other => describe(desired, other),
    }
}

/// Puts a cause in the plural, since the planner words it for one pod.
fn cause(why: Why, pods: usize) -> String {
    let one = why.to_string();
    if pods == 1 { one } else { one.replace("its ", "their ").replace("it needs", "they need") }
}
