//! Creates the declared spaces, and says how existing ones differ. None is changed or dropped.

use nebula_crds::DeclaredSpace;

use super::planner::Planner;
use crate::{
    facts::{Catalogue, Space},
    plan::{blocked::SpaceWait, list::List, reason::Reason, rules::new_space},
};

/// Returns whether a space is created in this pass.
pub(super) fn create(p: &mut Planner<'_>, catalogue: &Catalogue, is_rebuilding: bool) -> bool {
    let were_new = std::mem::take(&mut p.ledger.new_spaces);
    let mut waits: Vec<(SpaceWait, List)> = Vec::new();
    for declared in p.cluster.desired.spec.spaces.iter().flatten() {
        let name = &declared.name;
        let wait = match catalogue.space_named(name) {
            None => {
                let creation =
                    new_space::create(p, catalogue, (&p.disruptions, is_rebuilding), declared);
                creation.map(|action| p.act(action)).err().unwrap_or(SpaceWait::Creation)
            }
            Some(space) => {
                compare(p, declared, space);
                if !were_new.contains(name) || is_usable(p, space) {
                    continue;
                }
                SpaceWait::Clients
            }
        };
        let is_new = matches!(wait, SpaceWait::Creation | SpaceWait::Clients);
        // A creation whose reply was lost may yet show in metad.
        if is_new || were_new.contains(name) {
            p.ledger.new_spaces.insert(name.clone());
        }
        match waits.iter_mut().find(|(known, _)| *known == wait) {
            Some((_, spaces)) => spaces.0.push(format!("`{name}`")),
            None => waits.push((wait, List(vec![format!("space `{name}`")]))),
        }
    }
    let creates = waits.iter().any(|(wait, _)| *wait == SpaceWait::Creation);
    waits.into_iter().for_each(|(wait, spaces)| p.report(Reason::CreatingSpaces { spaces, wait }));
    creates
}

fn is_usable(p: &Planner<'_>, space: &Space) -> bool {
    p.graphds_have_heard(("new space", space.id))
        && space.partitions.iter().all(|partition| partition.leader.is_some())
}

fn compare(p: &mut Planner<'_>, declared: &DeclaredSpace, space: &Space) {
    let differing = |field, wanted: Option<i32>, actual: usize| {
        let differs = wanted.is_some_and(|wanted| usize::try_from(wanted) != Ok(actual));
        differs.then(|| format!("{field}: {actual}"))
    };
    let other_ids = space.vid_length.filter(|it| Some(*it) != declared.vid_length().map(u32::from));
    let differences = [
        differing("partitions", declared.partitions, space.partitions.len()),
        differing("replicaFactor", declared.replica_factor, space.replica_factor),
        other_ids.map(|length| match length {
            0 => "vidType: INT64".into(),
            length => format!("vidType: FIXED_STRING({length})"),
        }),
    ];
    let actual: List = differences.into_iter().flatten().collect();
    if !actual.0.is_empty() {
        p.report(Reason::SpaceDiffers { space: space.name.clone(), actual });
    }
}
