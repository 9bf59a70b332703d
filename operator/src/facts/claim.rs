//! What matters of a volume claim.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec},
    apimachinery::pkg::api::resource::Quantity,
};
use nebula_crds::parse_quantity;

use super::{Identity, annotation_of, applied_labels, created};
use crate::{desired::ClaimTemplate, names::annotation};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub identity: Identity,
    pub created: Timestamp,
    pub terminating: bool,
    pub membership: Option<Membership>,
    /// The volume that it is bound to.
    pub volume: Option<String>,
    pub class: Option<String>,
    pub requested: u64,
    pub capacity: u64,
    pub labels: BTreeMap<String, String>,
    /// What the spec asked of it when it was last grown or suspended, or 0.
    pub asked_size: u64,
    /// The template that it was made from, if that is not its present StatefulSet's.
    pub made_for: Option<Box<ClaimTemplate>>,
}

/// Whether the daemon on a claim has joined the cluster. It is stored in an annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// A daemon has run on it.
    Started,
    /// Its host is registered. If metad disagrees, metad has lost its catalogue.
    Joined,
    /// Its host held nothing, and was about to be dropped.
    Left,
}

impl Membership {
    pub fn name(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Joined => "joined",
            Self::Left => "left",
        }
    }

    /// A value that we do not know must not make a claim deletable.
    fn named(name: &str) -> Self {
        [Self::Started, Self::Left]
            .into_iter()
            .find(|known| known.name() == name)
            .unwrap_or(Self::Joined)
    }
}

impl Claim {
    pub fn of(claim: &PersistentVolumeClaim) -> Self {
        let (meta, spec) = (&claim.metadata, claim.spec.as_ref());
        let bound =
            claim.status.as_ref().filter(|status| status.phase.as_deref() != Some("Pending"));
        Self {
            identity: Identity::of(meta),
            created: created(meta),
            terminating: meta.deletion_timestamp.is_some(),
            membership: annotation_of(meta, annotation::MEMBERSHIP)
                .as_deref()
                .map(Membership::named),
            volume: bound.and(spec).and_then(|spec| spec.volume_name.clone()),
            class: spec.and_then(|spec| spec.storage_class_name.clone()),
            requested: requested(spec),
            capacity: storage(bound.and_then(|status| status.capacity.as_ref())),
            labels: applied_labels(meta),
            asked_size: annotation_of(meta, annotation::ASKED_SIZE)
                .and_then(|it| it.parse().ok())
                .unwrap_or(0),
            made_for: annotation_of(meta, annotation::MADE_FOR)
                .and_then(|json| serde_json::from_str(&json).ok()),
        }
    }
}

pub(super) fn requested(spec: Option<&PersistentVolumeClaimSpec>) -> u64 {
    storage(spec.and_then(|spec| spec.resources.as_ref()?.requests.as_ref()))
}

fn storage(amounts: Option<&BTreeMap<String, Quantity>>) -> u64 {
    let thousandths = amounts.and_then(|amounts| parse_quantity(&amounts.get("storage")?.0));
    thousandths.and_then(|amount| amount.div_ceil(1000).try_into().ok()).unwrap_or(0)
}
