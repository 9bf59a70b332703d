//! Answers that are reused by later passes, because they seldom change.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use k8s_openapi::api::core::v1::NodeSelector;
use nebula_crds::{Component, SecretKey};

use super::passwords::KeptPassword;
use crate::{desired::PerComponent, facts::Room};

pub(super) type Flags = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Readings(Mutex<Kept>);

#[derive(Default)]
pub(super) struct Kept {
    pub(super) volumes: BTreeMap<String, Option<NodeSelector>>,
    pub(super) flags: BTreeMap<(Component, u32), FlagReading>,
    pub(super) passwords: BTreeMap<SecretKey, KeptPassword>,
    pub(super) create_failures: Option<(Instant, Vec<CreateFailure>)>,
    pub(super) room: Option<RoomReading>,
    /// With the restart hash that each was read for, which covers the image and the flags' names.
    pub(super) unknown_flags: PerComponent<(String, Vec<String>)>,
}

pub(super) struct CreateFailure {
    pub(super) workload_uid: String,
    pub(super) cause: String,
}

pub(super) struct RoomReading {
    /// The UID and node of each of the cluster's pods at the time.
    pub(super) placed: Vec<(String, Option<String>)>,
    pub(super) at: Instant,
    pub(super) room: Option<Arc<Room>>,
}

pub(super) struct FlagReading {
    pub(super) of: (String, Option<jiff::Timestamp>, BTreeSet<String>),
    pub(super) at: Instant,
    pub(super) values: Flags,
}

impl Readings {
    pub(super) fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn forget_flags(&self, component: Component, ordinal: u32) {
        self.kept().flags.remove(&(component, ordinal));
    }
}
