//! OnlyOurs: the operator deletes only what this cluster made, or took into use.

use nebula_crds::Component;

use super::{
    action::{Action, ClaimRef},
    keep_data,
    permit::Permit,
};
use crate::{
    facts::{Claim, Need},
    kind::ObjectKey,
    plan::assess::Cluster,
};

/// Deletes a Service, a budget, a zone map or an add-on, if this cluster owns it.
pub(crate) fn delete_object(
    cluster: &Cluster<'_>,
    key: ObjectKey,
    uid: &str,
    owner: Option<&String>,
) -> Option<Action> {
    (owner == Some(&cluster.desired.uid)).then(|| Action::DeleteObject { key, uid: uid.into() })
}

/// Drops a user that is no longer declared, if the operator created it.
pub(crate) fn drop_user(cluster: &Cluster<'_>, user: &str) -> Option<Action> {
    let is_ours = cluster.seen.status.ledger.created_users.contains(user);
    let is_declared = cluster.desired.spec.users().iter().any(|declared| declared.name == user);
    (is_ours && !is_declared)
        .then(|| Action::DropUser { user: user.into(), permit: Permit::grant(cluster) })
}

/// root's Secret goes with the data, if the operator generated it.
fn delete_root_secret(cluster: &Cluster<'_>) -> Option<Action> {
    let extra =
        cluster.desired.spec.generates_password().then(|| cluster.read(Need::Accounts))??;
    let uid = extra.accounts.generated_secret.clone()?;
    Some(Action::DeleteRootSecret { uid, permit: Permit::grant(cluster) })
}

/// What an earlier cluster left behind is not ours to judge.
pub(crate) fn has_inherited_claims(
    cluster: &Cluster<'_>,
    component: Component,
    ordinal: u32,
) -> bool {
    cluster
        .objects(component)
        .main_claim(ordinal)
        .is_some_and(|(_, claim)| cluster.is_inherited(claim))
}

pub(super) fn delete_claim(
    cluster: &Cluster<'_>,
    component: Component,
    ordinal: u32,
    claim: (&String, &Claim),
) -> Action {
    Action::DeleteClaim {
        claim: ClaimRef::to(component, ordinal, claim),
        permit: Permit::grant(cluster),
    }
}

/// The steps that end in removing the finalizer. Claims go only when the cluster is deleted with
/// `enablePVReclaim`, and only once no StatefulSet could make them again.
pub(crate) fn release_finalizer(cluster: &Cluster<'_>) -> Vec<Vec<Action>> {
    let lifecycle = cluster.seen.lifecycle;
    let mut last_step = Vec::new();
    if lifecycle.deleting
        && !lifecycle.orphaning
        && cluster.desired.spec.enable_pv_reclaim == Some(true)
    {
        if Component::ALL.into_iter().any(|it| cluster.objects(it).workload.is_some()) {
            let deletions =
                Component::ALL.into_iter().filter_map(|it| keep_data::delete_workload(cluster, it));
            return deletions.map(|deletion| vec![deletion]).collect();
        }
        for component in Component::ALL {
            let objects = cluster.objects(component);
            for ordinal in objects.claims.keys().filter(|o| was_used(cluster, component, **o)) {
                let remaining = objects.claims_of(*ordinal).filter(|(_, claim)| !claim.terminating);
                last_step.extend(
                    remaining.map(|claim| delete_claim(cluster, component, *ordinal, claim)),
                );
            }
        }
        last_step.extend(delete_root_secret(cluster));
    }
    last_step.push(Action::RemoveFinalizer { permit: Permit::grant(cluster) });
    vec![last_step]
}

/// Claims that are older than the cluster are its own only if it took them into use.
fn was_used(cluster: &Cluster<'_>, component: Component, ordinal: u32) -> bool {
    let name = cluster.desired.names.pod(component, ordinal);
    let main = cluster.objects(component).main_claim(ordinal);
    main.is_some_and(|(_, claim)| {
        claim.created >= cluster.desired.created || claim.volume.is_none()
    }) || match component {
        Component::Storaged => {
            cluster.seen.status.storaged.hosts.iter().any(|host| host.name == name)
        }
        _ => ordinal < cluster.wanted(component),
    }
}
