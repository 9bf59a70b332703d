//! Draws conclusions from the facts. Nothing here decides on an action.

mod catalogue;
mod cluster;
pub(super) mod jobs;
pub(super) mod lost;
pub(super) mod stale;
pub(super) mod templates;
pub(super) mod versions;
pub(super) mod volumes;
pub(super) mod zones;

pub(super) use catalogue::{DataMoves, Storage, by_zone, copies_to_move};
pub(super) use cluster::Cluster;
pub(super) use zones::Zoning;

use crate::{
    desired::{Desired, PerComponent},
    facts::Observed,
};

pub(super) fn assess<'a>(desired: &'a Desired, seen: &'a Observed) -> Cluster<'a> {
    let mut cluster = Cluster {
        desired,
        seen,
        stale: Default::default(),
        replaced: Default::default(),
        asked: Default::default(),
    };
    cluster.stale = PerComponent::from_fn(|component| stale::find(&cluster, component));
    cluster.replaced = PerComponent::from_fn(|component| volumes::to_replace(&cluster, component));
    cluster
}
