//! Takes the actions that go to NebulaGraph.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use nebula_crds::{Component::Storaged, DeclaredSpace};
use nebula_meta_client::{
    self as meta, FailureKind, Host,
    proto::{
        self, AddHostRequest, AddZoneToSpaceRequest, BalanceDataRequest, CreateSpaceRequest, Grant,
        JobRef, PartitionRef, Role, SetFlagsRequest, TransferLeaderRequest,
    },
};

use super::{Session, execute::Done, readings::http_endpoint};
use crate::{
    desired::Desired,
    facts::Observed,
    pass::Failure,
    plan::{PodRef, SpaceRef},
};

/// Each transfer takes five seconds, however many run beside it.
const TRANSFERS_AT_ONCE: usize = 64;

impl From<meta::Failure> for Failure {
    fn from(failure: meta::Failure) -> Self {
        match (failure.kind(), failure.label().as_str()) {
            (_, "E_SPACE_NOT_FOUND" | "E_JOB_ALREADY_FINISH") => Self::Outdated,
            (
                _,
                "E_HOST_CAN_NOT_BE_ADDED" | "E_KEY_HAS_EXISTS" | "E_CONFLICT" | "E_INVALID_PARM",
            ) => Self::Refused(failure.message),
            (FailureKind::BadRequest, _) => Self::Refused(failure.message),
            _ => Self::Transient(failure.message),
        }
    }
}

pub(super) fn grant(user: &str, space: &SpaceRef, role: Role) -> Grant {
    Grant { user: user.into(), space: space.id, role: role.into() }
}

impl Session {
    pub(super) async fn create_space(&self, space: &DeclaredSpace) -> Done {
        let request = CreateSpaceRequest {
            name: space.name.clone(),
            partitions: space.partitions.map_or(0, i32::unsigned_abs),
            replica_factor: space.replica_factor.map_or(0, i32::unsigned_abs),
            vid_length: space.vid_length().ok_or(Failure::Outdated)?.into(),
        };
        Ok(self.meta.create_space(request).await.map(drop)?)
    }

    pub(super) async fn register(&self, host: Host, zone: Option<String>) -> Done {
        Ok(self.meta.add_host(AddHostRequest { host: Some(host), zone }).await.map(drop)?)
    }

    pub(super) async fn add_zone(&self, space: &SpaceRef, zone: &str) -> Done {
        Ok(self
            .meta
            .add_zone_to_space(AddZoneToSpaceRequest {
                space: space.name.clone(),
                zone: zone.into(),
            })
            .await
            .map(drop)?)
    }

    pub(super) async fn move_data(
        &self,
        space: &SpaceRef,
        across_zones: bool,
        removes: Vec<Host>,
    ) -> Done {
        Ok(self
            .meta
            .balance_data(BalanceDataRequest { space: space.id, across_zones, removes })
            .await
            .map(drop)?)
    }

    pub(super) async fn balance_leaders(&self, space: &SpaceRef) -> Done {
        Ok(self.meta.balance_leaders(proto::SpaceRef { space: space.id }).await.map(drop)?)
    }

    pub(super) async fn recover(&self, job: JobRef) -> Done {
        match self.meta.recover_job(job).await?.recovered {
            true => Ok(()),
            false => Err(Failure::Transient("metad did not take it up again".into())),
        }
    }

    /// A transfer can report failure and yet have worked; the next pass asks what the host leads.
    pub(super) async fn hand_over(
        &self,
        desired: &Desired,
        from: u32,
        to: &BTreeMap<(i32, i32), u32>,
    ) -> Done {
        let transfers = to.iter().map(|(&(space, partition), peer)| {
            self.meta.transfer_leader(TransferLeaderRequest {
                partition: Some(PartitionRef { space, partition }),
                from: Some(desired.host(Storaged, from)),
                to: Some(desired.host(Storaged, *peer)),
            })
        });
        let results: Vec<_> = stream::iter(transfers.collect::<Vec<_>>())
            .buffer_unordered(TRANSFERS_AT_ONCE)
            .collect()
            .await;
        let failure = results
            .into_iter()
            .filter_map(Result::err)
            .find(|failure| failure.label() != "E_LEADER_CHANGED");
        failure.map_or(Ok(()), |failure| Err(Failure::Transient(failure.message)))
    }

    pub(super) async fn set_flags(
        &self,
        desired: &Desired,
        seen: &Observed,
        pod: &PodRef,
        values: &BTreeMap<String, String>,
    ) -> Done {
        self.readings.forget_flags(pod.component, pod.ordinal);
        let daemon = http_endpoint(
            desired,
            pod.component,
            pod.ordinal,
            seen.objects.components[pod.component].pod(pod.ordinal),
        );
        let rejected = self
            .meta
            .set_flags(SetFlagsRequest { daemon: Some(daemon), values: values.clone() })
            .await?
            .rejected;
        if rejected.is_empty() {
            return Ok(());
        }
        Err(Failure::Refused(format!(
            "it lists {} in failedOptions; correct or remove that in config",
            rejected.join(", ")
        )))
    }
}
