//! Actions in words.

use nebula_crds::Component::Storaged;
use nebula_meta_client::proto::Role;

use crate::{
    desired::Desired,
    plan::{Action, ClaimRef, List, PodRef, TemplateChange},
    render::DisruptionBudget,
    words::counted,
};

/// What an action does, in the imperative: "register nebula-storaged-3".
pub fn describe(desired: &Desired, action: &Action) -> String {
    let names = &desired.names;
    let pod = |pod: &PodRef| names.pod(pod.component, pod.ordinal);
    let claim = |claim: &ClaimRef| names.claim(&claim.template, claim.component, claim.ordinal);
    let host = |ordinal: &u32| names.pod(Storaged, *ordinal);
    match action {
        Action::AddFinalizer => "add the finalizer".into(),
        Action::RemoveFinalizer { .. } => "remove the finalizer".into(),
        Action::WriteObject { key: (kind, name), .. } => format!("write {kind} {name}"),
        Action::AdoptObject { key: (kind, name), .. } => format!("adopt {kind} {name}"),
        Action::DeleteObject { key: (kind, name), .. } => format!("delete {kind} {name}"),
        Action::WriteBudget { component, budget: DisruptionBudget::Members { min_available } } => {
            format!("keep {} from eviction", counted(min_available, &format!("{component} pod")))
        }
        Action::WriteBudget { component, budget: DisruptionBudget::Unverified } => {
            format!("keep {component} pods from eviction until they have caught up")
        }
        Action::WriteFlagFiles { component, .. } => {
            format!("write ConfigMap {}", names.workload(*component))
        }
        Action::WriteZoneMap { component, .. } => {
            format!("write ConfigMap {}", names.zone_map(*component))
        }
        Action::CreateWorkload { component, replicas, .. } => {
            format!(
                "create StatefulSet {} with {}",
                names.workload(*component),
                counted(replicas, "pod")
            )
        }
        Action::ScaleWorkload { component, replicas, .. } => {
            format!("scale StatefulSet {} to {replicas}", names.workload(*component))
        }
        Action::WriteTemplate { component, change, .. } => match change {
            TemplateChange::Desired { .. } => format!("write the {component} pod template"),
            TemplateChange::BackToLastGood => format!(
                "go back to the last good {component} template while the new one is on trial"
            ),
            TemplateChange::ForgetLastGood => format!("forget the old {component} template"),
        },
        Action::ClearRestartOrdinal { component, .. } => {
            format!("clear the restart request on {}", names.workload(*component))
        }
        Action::DeleteWorkload { component, .. } => {
            format!("delete StatefulSet {}", names.workload(*component))
        }
        Action::OrphanWorkload { component, .. } => format!(
            "delete StatefulSet {} but keep its pods, to give it new claim templates",
            names.workload(*component)
        ),
        Action::LiftGate { pod: target, zones } => {
            format!("let {} into zones [{}]", pod(target), zones.join(", "))
        }
        Action::AdoptPod { pod: target, .. } => format!("adopt {}", pod(target)),
        Action::RecordStartupFlags { pod: target } => {
            format!("record the flags of {}", pod(target))
        }
        Action::RequestRestart { pod: target } => format!("mark {} for a restart", pod(target)),
        Action::MarkCaughtUp { pod: target, since: Some(_) } => {
            format!("mark {} as caught up", pod(target))
        }
        Action::MarkCaughtUp { pod: target, since: None } => {
            format!("mark {} as not caught up", pod(target))
        }
        Action::RelabelPod { pod: target, .. } => format!("relabel {}", pod(target)),
        Action::DeletePod { pod: target, why, .. } => format!("replace {}, as {why}", pod(target)),
        Action::EvictPod { pod: target, why, .. } => format!("restart {}, as {why}", pod(target)),
        Action::CreateClaim { component, ordinal, template } => {
            format!("create claim {}", names.claim(&template.name, *component, *ordinal))
        }
        Action::MarkClaim { claim: target, membership } => {
            format!("mark claim {} as {}", claim(target), membership.name())
        }
        Action::RelabelClaim { claim: target, .. } => format!("relabel claim {}", claim(target)),
        Action::GrowClaim { claim: target, template } => {
            format!("grow claim {} to {}", claim(target), template.quantity())
        }
        Action::RecordClaimTemplate { claim: target, .. }
        | Action::RecordAskedSize { claim: target, .. } => {
            format!("record what claim {} was made for", claim(target))
        }
        Action::DeleteClaim { claim: target, .. } => format!("delete claim {}", claim(target)),
        Action::SendCatalogue { .. } => "start a Job that reads the catalogue's files".into(),
        Action::ReceiveCatalogue { claim: target, .. } => {
            format!("copy the catalogue to claim {}", claim(target))
        }
        Action::DeleteSeedJobs { .. } => "delete the Jobs that copy the catalogue".into(),
        Action::RegisterHost { ordinal, zone: None, .. } => format!("register {}", host(ordinal)),
        Action::RegisterHost { ordinal, zone: Some(zone), .. } => {
            format!("register {} in zone {zone}", host(ordinal))
        }
        Action::DropHost { ordinal, .. } => format!("unregister {}", host(ordinal)),
        Action::AddZoneToSpace { space, zone } => {
            format!("add zone {zone} to space `{}`", space.name)
        }
        Action::MoveData { space, emptying, .. } if emptying.is_empty() => {
            format!("balance the data of space `{}`", space.name)
        }
        Action::MoveData { space, emptying, .. } => {
            format!(
                "balance the data of space `{}` over all hosts but {}",
                space.name,
                emptying.iter().map(host).collect::<List>()
            )
        }
        Action::Probe { space, .. } => {
            format!("ask whether the job in space `{}` still runs", space.name)
        }
        Action::StopJob { space, job } => format!("stop job {job} in space `{}`", space.name),
        Action::RecoverJob { space, job, .. } => {
            format!("recover job {job} in space `{}`", space.name)
        }
        Action::BalanceLeaders { .. } => "balance leaders".into(),
        Action::HandOverLeaders { ordinal, to } => {
            format!("hand over {} from {}", counted(to.len(), "leader"), host(ordinal))
        }
        Action::SetFlags { pod: target, values } => {
            format!("set {} on {}", values.keys().cloned().collect::<List>(), pod(target))
        }
        Action::CreateSpace { space, .. } => format!("create space `{}`", space.name),
        Action::GenerateRootSecret => "generate a Secret with root's password".into(),
        Action::DeleteRootSecret { .. } => "delete the Secret with root's password".into(),
        Action::CreateUser { user } => format!("create user `{user}`"),
        Action::SetPassword { user } => format!("set the password of `{user}`"),
        Action::DropUser { user, .. } => format!("drop user `{user}`"),
        Action::GrantRole { user, space, role } => {
            format!("make `{user}` {} in space `{}`", role_name(*role), space.name)
        }
        Action::RevokeRole { user, space, role } => {
            format!("take {} in space `{}` from `{user}`", role_name(*role), space.name)
        }
        Action::EndSessions { user, .. } => format!("end the old sessions of `{user}`"),
    }
}

fn role_name(role: Role) -> &'static str {
    role.as_str_name().trim_start_matches("ROLE_")
}

/// Whether an action touches data, an account or a running pod, and so is published as an event.
pub fn is_noteworthy(action: &Action) -> bool {
    matches!(
        action,
        Action::ScaleWorkload { .. }
            | Action::DeleteWorkload { .. }
            | Action::OrphanWorkload { .. }
            | Action::DeletePod { .. }
            | Action::EvictPod { .. }
            | Action::GrowClaim { .. }
            | Action::DeleteClaim { .. }
            | Action::ReceiveCatalogue { .. }
            | Action::RegisterHost { .. }
            | Action::DropHost { .. }
            | Action::AddZoneToSpace { .. }
            | Action::MoveData { .. }
            | Action::StopJob { .. }
            | Action::RecoverJob { .. }
            | Action::BalanceLeaders { .. }
            | Action::CreateSpace { .. }
            | Action::GenerateRootSecret
            | Action::CreateUser { .. }
            | Action::SetPassword { .. }
            | Action::DropUser { .. }
            | Action::GrantRole { .. }
            | Action::RevokeRole { .. }
            | Action::EndSessions { .. }
    )
}
