//! A model with short names for common steps. Addresses are those of the recordings.

use std::{
    ops::{Deref, DerefMut, Range},
    time::Duration,
};

use nebula_stand_in::*;

pub(crate) fn metad(n: u16) -> Addr {
    Addr::new(format!("metad-{n}"), 9559 + 10 * n)
}

pub(crate) fn storaged(n: u16) -> Addr {
    Addr::new(format!("storaged-{n}"), 9779 + 10 * n)
}

pub(crate) fn volume_of(addr: &Addr) -> VolumeId {
    VolumeId::new(addr.host.clone())
}

pub(crate) struct Cluster {
    model: Model,
    metads: Vec<Addr>,
}

impl Cluster {
    pub(crate) fn new(seed: u64, metads: u16) -> Self {
        let model = Model::new(seed, Timing::default());
        let mut cluster = Self { model, metads: (0..metads).map(metad).collect() };
        (0..metads).for_each(|n| cluster.start_metad(n));
        cluster.settle();
        cluster
    }

    /// One metad, and space 1 spread over `hosts` hosts.
    pub(crate) fn with_space(seed: u64, hosts: u16, partitions: usize, copies: usize) -> Self {
        let mut cluster = Self::new(seed, 1);
        cluster.join(0..hosts);
        cluster.create(partitions, copies);
        cluster
    }

    pub(crate) fn daemon(&self, role: Role, addr: Addr) -> Daemon {
        Daemon {
            heartbeat: Duration::from_secs(1),
            volume: Some(volume_of(&addr)),
            ..Daemon::new(role, addr, self.metads.clone())
        }
    }

    pub(crate) fn start_metad(&mut self, n: u16) {
        self.model.start(self.daemon(Role::Meta, metad(n))).unwrap();
    }

    pub(crate) fn start_storaged(&mut self, n: u16) {
        self.model.start(self.daemon(Role::Storage, storaged(n))).unwrap();
        self.pass_millis(0);
    }

    pub(crate) fn leader(&self) -> Addr {
        self.meta_leader().expect("a meta leader").clone()
    }

    pub(crate) fn join(&mut self, hosts: Range<u16>) {
        for n in hosts {
            self.model.add_hosts(&self.leader(), &[storaged(n)]).unwrap();
            self.start_storaged(n);
        }
    }

    pub(crate) fn join_zone(&mut self, n: u16, zone: &str) {
        let is_new = !self.hosts().any(|host| host.zone == zone);
        self.model.add_hosts_into_zone(&self.leader(), &[storaged(n)], zone, is_new).unwrap();
        self.start_storaged(n);
    }

    pub(crate) fn create(&mut self, partitions: usize, copies: usize) {
        self.model
            .create_space(&self.leader(), SpaceSpec::new("demo", partitions, copies))
            .unwrap();
        self.settle();
    }

    /// Submits a job for space 1 that names these hosts.
    pub(crate) fn submit(&mut self, kind: JobKind, named: &[u16]) -> JobId {
        let paras = named.iter().map(|n| storaged(*n).job_para()).collect();
        self.model.add_job(&self.leader(), 1, kind, paras).unwrap()
    }

    /// Runs a job for as long as it would take.
    pub(crate) fn run(&mut self, kind: JobKind, named: &[u16]) -> JobStatus {
        let id = self.submit(kind, named);
        self.settle();
        self.job(id).status
    }

    pub(crate) fn stop_job(&mut self, id: JobId) -> Reply<()> {
        self.model.stop_job(&self.leader(), 1, id)
    }

    pub(crate) fn job(&self, id: JobId) -> &Job {
        self.jobs().find(|job| job.id == id).unwrap()
    }

    pub(crate) fn partitions(&self) -> &[Partition] {
        &self.space(1).unwrap().partitions
    }

    pub(crate) fn load(&self, n: u16) -> usize {
        self.space(1).unwrap().parts_on(&storaged(n)).count()
    }

    pub(crate) fn fewest_live_copies(&self) -> usize {
        self.partitions().iter().map(|part| self.live_copies(part)).min().unwrap()
    }

    pub(crate) fn traps(&self) -> Vec<Trap> {
        self.incidents().iter().map(|incident| incident.trap.clone()).collect()
    }

    pub(crate) fn pass_millis(&mut self, millis: u64) {
        self.model.advance(self.now() + Duration::from_millis(millis));
    }

    /// Long enough for a job to get its moves under way, too short for one to land.
    pub(crate) fn pass_planning(&mut self) {
        self.pass_millis(100);
    }

    /// Long enough for jobs to end and dead hosts to turn OFFLINE.
    pub(crate) fn settle(&mut self) {
        self.pass_millis(10_000);
    }
}

impl Deref for Cluster {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.model
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Model {
        &mut self.model
    }
}
