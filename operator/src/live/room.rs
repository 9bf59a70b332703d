//! Reads how much the nodes have left for new pods.

use std::{sync::Arc, time::Instant};

use k8s_openapi::api::core::v1 as core;
use nebula_crds::Component;

use super::{Session, kept_readings::RoomReading};
use crate::{
    desired::Desired,
    facts::{Objects, Room},
};

/// For how many heartbeats a reading is reused, while none of the cluster's pods moves.
const LASTS_FOR: u32 = 6;

impl Session {
    pub(super) async fn room(&self, desired: &Desired, objects: &Objects) -> Option<Arc<Room>> {
        let pods = Component::ALL.into_iter().flat_map(|it| objects.components[it].pods.values());
        let placed: Vec<_> = pods.map(|pod| (pod.identity.uid.clone(), pod.node.clone())).collect();
        let lifetime = desired.spec.storage_heartbeat() * LASTS_FOR;
        let known = self.readings.kept().room.take();
        let reading = match known.filter(|it| it.placed == placed && it.at.elapsed() < lifetime) {
            Some(known) => known,
            None => RoomReading { placed, at: Instant::now(), room: self.count_room().await },
        };
        self.readings.kept().room.insert(reading).room.clone()
    }

    async fn count_room(&self) -> Option<Arc<Room>> {
        let (api, mut room) = (&self.shared.api, Room::default());
        api.visit("/api/v1/nodes", "", |node: core::Node| room.add_node(&node)).await.ok()?;
        let count = |pod: core::Pod| room.count(&pod, &self.key.0);
        api.visit("/api/v1/pods", Room::PODS_THAT_COUNT, count).await.ok()?;
        Some(Arc::new(room))
    }
}
