//! Decides which copies a balance job moves. It counts partitions and ignores liveness.
//!
//! Both job types first empty the named hosts, then level the rest. Type 10 levels a space's
//! zones; type 6 levels the hosts of each zone.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{Job, JobKind, Move, PartId, Space, SpaceId, catalogue::Catalogue};
use crate::Addr;

pub(super) enum NoPlan {
    Impossible,
    Spins,
    Crashes,
}

struct Host<'a> {
    addr: &'a Addr,
    parts: BTreeSet<PartId>,
}

/// Hosts that together hold at most one copy of a partition.
struct Group<'a>(Vec<Host<'a>>);

struct Plan {
    space: SpaceId,
    moves: Vec<Move>,
}

pub(super) fn plan(catalogue: &Catalogue, job: &Job, rng: &mut Rng) -> Result<Vec<Move>, NoPlan> {
    let named = job.paras.iter().map(|para| parse_host(para)).collect::<Result<Vec<_>, _>>()?;
    let space = catalogue.spaces.get(&job.space).ok_or(NoPlan::Impossible)?;
    let mut zones: Vec<_> = (space.zones.iter())
        .map(|zone| (zone, Group::of(catalogue.hosts_of(zone), space, rng)))
        .collect();
    rng.shuffle(&mut zones);
    let mut plan = Plan { space: space.id, moves: Vec::new() };
    if job.kind == JobKind::ZoneBalance {
        plan.across_zones(zones, &named, space.replica_factor)?;
    } else {
        plan.within_zones(zones, &named)?;
    }
    plan.moves.sort_by_key(|movement| movement.part);
    Ok(plan.moves)
}

/// metad strips what it takes for quotes without looking, and aborts on a port that is no number.
fn parse_host(para: &str) -> Result<Addr, NoPlan> {
    let (quoted, port) = para.split_once(':').ok_or(NoPlan::Impossible)?;
    let port: i32 = port.parse().map_err(|_| NoPlan::Crashes)?;
    let mut name = quoted.chars();
    name.next();
    name.next_back();
    Ok(Addr::new(name.as_str(), port.try_into().map_err(|_| NoPlan::Impossible)?))
}

impl Plan {
    fn across_zones(
        &mut self,
        zones: Vec<(&String, Group)>,
        named: &[Addr],
        replica_factor: usize,
    ) -> Result<(), NoPlan> {
        let named: BTreeSet<_> = named.iter().map(Addr::default_zone).collect();
        let (leaving, kept): (Vec<_>, Vec<_>) =
            zones.into_iter().partition(|(zone, _)| named.contains(*zone));
        if leaving.len() < named.len() || kept.len() < replica_factor {
            return Err(NoPlan::Impossible);
        }
        let mut kept: Vec<_> = kept.into_iter().map(|(_, group)| group).collect();
        self.empty(leaving.into_iter().flat_map(|(_, group)| group.0), &mut kept)?;

        // metad offers surplus only to zones below the average, and retries for ever without one.
        let average = kept.iter().map(Group::load).sum::<usize>() / kept.len();
        let loads = || kept.iter().map(Group::load);
        if loads().all(|load| load >= average) && loads().any(|load| load >= average + 2) {
            return Err(NoPlan::Spins);
        }
        self.level(&mut kept);
        Ok(())
    }

    fn within_zones(&mut self, zones: Vec<(&String, Group)>, named: &[Addr]) -> Result<(), NoPlan> {
        let hosts = zones.iter().flat_map(|(_, group)| &group.0);
        if hosts.filter(|host| named.contains(host.addr)).count() < named.len() {
            return Err(NoPlan::Impossible);
        }
        for (_, Group(hosts)) in zones {
            let (leaving, kept): (Vec<_>, Vec<_>) =
                hosts.into_iter().partition(|host| named.contains(host.addr));
            if kept.is_empty() {
                return Err(NoPlan::Impossible);
            }
            let mut kept: Vec<_> = kept.into_iter().map(|host| Group(vec![host])).collect();
            self.empty(leaving, &mut kept)?;
            self.level(&mut kept);
        }
        Ok(())
    }

    fn empty<'a>(
        &mut self,
        leaving: impl IntoIterator<Item = Host<'a>>,
        kept: &mut [Group],
    ) -> Result<(), NoPlan> {
        for host in leaving {
            for part in host.parts {
                let open = kept.iter_mut().filter(|group| !group.holds(part));
                let target =
                    open.min_by_key(|group| group.load()).and_then(|group| group.take(part));
                self.record(part, host.addr, target.ok_or(NoPlan::Impossible)?);
            }
        }
        Ok(())
    }

    fn level(&mut self, groups: &mut [Group]) {
        loop {
            groups.sort_by_key(Group::load);
            let [lightest, .., heaviest] = groups else { return };
            if heaviest.load() < lightest.load() + 2 {
                return;
            }
            let Some((part, source)) = heaviest.give_to(lightest) else { return };
            let Some(target) = lightest.take(part) else { return };
            self.record(part, source, target);
        }
    }

    /// A copy that would move twice goes straight to its last stop.
    fn record(&mut self, part: PartId, source: &Addr, target: &Addr) {
        let target = target.clone();
        match self
            .moves
            .iter_mut()
            .find(|earlier| earlier.part == part && earlier.target == *source)
        {
            Some(earlier) => earlier.target = target,
            None => {
                self.moves.push(Move { space: self.space, part, source: source.clone(), target })
            }
        }
    }
}

impl<'a> Group<'a> {
    fn of(hosts: &'a [Addr], space: &Space, rng: &mut Rng) -> Self {
        let host = |addr| Host { addr, parts: space.parts_on(addr).collect() };
        let mut hosts: Vec<_> = hosts.iter().map(host).collect();
        rng.shuffle(&mut hosts);
        Self(hosts)
    }

    fn load(&self) -> usize {
        self.0.iter().map(|host| host.parts.len()).sum()
    }

    fn holds(&self, part: PartId) -> bool {
        self.0.iter().any(|host| host.parts.contains(&part))
    }

    /// Puts the partition on the lightest host.
    fn take(&mut self, part: PartId) -> Option<&'a Addr> {
        let host = self.0.iter_mut().min_by_key(|host| host.parts.len())?;
        host.parts.insert(part);
        Some(host.addr)
    }

    /// Takes a partition that `other` lacks off the heaviest host that has one.
    fn give_to(&mut self, other: &Group) -> Option<(PartId, &'a Addr)> {
        self.0.sort_by_key(|host| host.parts.len());
        self.0.iter_mut().rev().find_map(|host| {
            let part = host.parts.iter().copied().find(|part| !other.holds(*part))?;
            host.parts.remove(&part);
            Some((part, host.addr))
        })
    }
}
