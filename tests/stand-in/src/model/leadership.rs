//! The calls to a storaged's admin port.

use std::{collections::BTreeMap, time::Duration};

use super::{CallError, Model, PartId, Reply, SpaceId};
use crate::{Addr, Role};

/// How a `transLeader` call stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Some other host leads, or there was nothing to do.
    Done,
    /// Code -5.
    SpaceNotFound,
    /// Code -16.
    PartNotFound,
    /// Code -4, with the leader if there is one.
    NotLeader(Option<Addr>),
    /// Code -3036: the host stepped down and won the election that followed.
    Reelected,
    /// Code -3035: the host stepped down and saw no successor in time.
    NoSuccessor,
    /// The host stepped down and has not answered yet: see [`Model::poll_transfer`].
    Waiting(PendingTransfer),
}

/// A `transLeader` call whose target did not take over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingTransfer {
    host: Addr,
    pid: Option<u64>,
    space: SpaceId,
    part: PartId,
    gives_up_at: Duration,
}

impl Model {
    /// `getLeaderParts`: what the storaged leads now, whatever metad believes.
    pub fn get_leader_parts(&self, host: &Addr) -> Reply<BTreeMap<SpaceId, Vec<PartId>>> {
        self.admit_admin(host)?;
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for space in self.spaces() {
            for part in space.partitions.iter().filter(|part| part.leader.as_ref() == Some(host)) {
                led.entry(space.id).or_default().push(part.id);
            }
        }
        Ok(led)
    }

    /// `transLeader`. The leader steps down whatever the target is, and unless that is a member
    /// that has caught up, the partition is leaderless until an election.
    pub fn trans_leader(
        &mut self,
        host: &Addr,
        space: SpaceId,
        id: PartId,
        target: &Addr,
    ) -> Reply<Transfer> {
        self.admit_admin(host)?;
        let Some(part) = self.partition_on(host, space, id) else {
            let has_space = self.space(space).is_some_and(|space| self.has_opened(host, space));
            return Ok(if has_space { Transfer::PartNotFound } else { Transfer::SpaceNotFound });
        };
        let leads = part.leader.as_ref() == Some(host);
        if (leads && target == host) || part.peers.len() == 1 {
            return Ok(Transfer::Done);
        } else if !leads {
            return Ok(Transfer::NotLeader(part.leader.clone()));
        }
        let takes_over = self.caught_up_members(part).any(|member| member == target);
        self.with_partition(space, id, |model, part| {
            part.leader = None;
            if takes_over {
                part.elect(target.clone());
            }
            model.review_partition(part);
        });
        self.expect_news();
        self.poll_transfer(&PendingTransfer {
            host: host.clone(),
            pid: self.pid(host),
            space,
            part: id,
            gives_up_at: self.now + self.timing.transfer_patience,
        })
    }

    /// How a call that was left waiting stands now.
    pub fn poll_transfer(&self, pending: &PendingTransfer) -> Reply<Transfer> {
        if self.pid(&pending.host) != pending.pid {
            return Err(CallError::NoReply);
        }
        let Some(part) = self.partition_on(&pending.host, pending.space, pending.part) else {
            return Ok(Transfer::PartNotFound);
        };
        Ok(match &part.leader {
            Some(leader) if *leader == pending.host => Transfer::Reelected,
            Some(_) => Transfer::Done,
            None if pending.gives_up_at <= self.now => Transfer::NoSuccessor,
            None => Transfer::Waiting(pending.clone()),
        })
    }

    fn admit_admin(&self, host: &Addr) -> Reply<()> {
        let listens =
            self.running.get(host).is_some_and(|p| p.serving && p.daemon.role == Role::Storage);
        if listens { Ok(()) } else { Err(CallError::Unreachable) }
    }
}
