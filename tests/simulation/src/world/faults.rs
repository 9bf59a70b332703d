//! The steps that act on Kubernetes, NebulaGraph or the operator's process.

use std::time::Duration;

use nebula_crds::Component::{Metad, Storaged};
use nebula_stand_in::{Daemon, JobKind, JobStatus, SpaceSpec, VolumeId};

use super::{MOST_METADS, World};
use crate::{
    Foreign, Space, Step, Watch,
    manifest::{ZONES, address, foreign_host, storaged},
    operator::Mishap,
};

const COMPACT: JobKind = JobKind::Other(0);

impl World {
    pub(super) fn befall(&mut self, step: Step) {
        let after = |seconds: u32| self.now + Duration::from_secs(seconds.into());
        let operator = &mut self.operator;
        let mut at_write = |nth: u32, mishap| {
            operator.mishaps.push((operator.writes + u64::from(nth), mishap));
        };
        match step {
            Step::CrashAfter(nth) => at_write(nth, Mishap::Crash),
            Step::LoseReply(nth) => at_write(nth, Mishap::LostReply),
            Step::LoseRequest(nth) => at_write(nth, Mishap::LostRequest),
            Step::RestartOperator(seconds) => operator.restart(after(seconds)),
            Step::MidPass(race) => operator.race = Some(race),
            Step::Lag(watch, seconds) => {
                let (snapshot, until) = (self.snapshot(), after(seconds));
                self.operator.serve(snapshot, watch, until);
            }
            Step::Rewind(seconds) => {
                operator.serve(self.before_last_edit.clone(), Watch::Both, after(seconds));
                operator.restart(self.now);
            }
            Step::SlowController(seconds) => self.kubernetes.controller_wakes_at = after(seconds),
            Step::DeleteCluster => self.delete_cluster(),
            Step::Heal => self.heal(),
            _ => self.befall_kubernetes(step),
        }
    }

    fn befall_kubernetes(&mut self, step: Step) {
        let metads = self.metads();
        let Self { kubernetes, nebula, .. } = self;
        match step {
            Step::RestartSet(component) => {
                let stamp = kubernetes.new_identity().uid;
                if let Some(set) = &mut kubernetes.edit(component).workload {
                    set.restart_timestamp = Some(stamp);
                }
            }
            Step::RestartOrdinal(component, ordinal) => {
                if let Some(set) = &mut kubernetes.edit(component).workload {
                    set.restart_ordinal = Some(ordinal.to_string());
                }
            }
            Step::Rebuild(o) => kubernetes.edit_pod((Storaged, o), |p| p.rebuild_requested = true),
            Step::RebuildMetad(o) => {
                kubernetes.edit_pod((Metad, o), |p| p.rebuild_requested = true)
            }
            Step::TextIndex(false) => nebula.drop_text_indexes(),
            // One that is created while a metad is empty may be lost, and nothing can prevent that.
            Step::TextIndex(true) => {
                let is_filled = |it| {
                    !kubernetes.of(Metad).loses_claims(it)
                        && kubernetes
                            .data_volume((Metad, it))
                            .is_some_and(|it| nebula.has_catalogue(&it))
                };
                if (0..metads).all(is_filled) {
                    nebula.create_text_index("names");
                }
            }
            Step::DeletePod(c, ordinal) => kubernetes.delete_pod((c, ordinal), false, nebula),
            Step::DeleteClaim(ordinal) => {
                let (pod, name) = ((Storaged, ordinal), "storaged-data");
                kubernetes.edit_claim(pod, name, |claim| claim.terminating = true);
                let volume = kubernetes.data_volume(pod);
                self.give_up(volume);
            }
            Step::DeleteMetadClaims(count) => {
                let metad = kubernetes.of(Metad);
                if metad.workload.is_none() && metad.pods.is_empty() && count < metads {
                    for pod in (metads - count..metads).map(|ordinal| (Metad, ordinal)) {
                        kubernetes.edit_claim(pod, "metad-data", |claim| claim.terminating = true);
                    }
                }
            }
            Step::Kill(c, ordinal) => nebula.stop(address(c, ordinal)),
            Step::CrashLoop(c, ordinal) => {
                kubernetes.crash_loops.insert((c, ordinal));
                nebula.stop(address(c, ordinal));
            }
            Step::DrainNode(c, o) | Step::NodeDown(c, o) | Step::DestroyNode(c, o) => {
                let Some(machine) = kubernetes.machine_of((c, o)) else { return };
                match step {
                    Step::NodeDown(..) => kubernetes.switch_off(machine, nebula),
                    Step::DrainNode(..) => {
                        kubernetes.cordon(machine);
                        self.evict_at = Some(self.now + Duration::from_secs(1));
                    }
                    _ => {
                        let volumes = kubernetes.volumes_tied_to(machine);
                        self.give_up(volumes);
                        self.kubernetes.destroy(machine, &mut self.nebula);
                    }
                }
            }
            Step::ZoneDown(zone) => {
                for machine in 0..kubernetes.machines.len() {
                    if kubernetes.machines[machine].zone == ZONES[zone] {
                        kubernetes.switch_off(machine, nebula);
                    }
                }
            }
            Step::Room(free) => kubernetes.fill(free, |machine| !machine.gone),
            Step::FillZone(zone) => kubernetes.fill(0, |machine| machine.zone == ZONES[zone]),
            Step::Quota(pods) => {
                kubernetes.quota = Some(pods);
                kubernetes.stir();
            }
            _ => drop(self.befall_nebula(step)),
        }
    }

    /// Returns `None` if there was nothing to act on.
    fn befall_nebula(&mut self, step: Step) -> Option<()> {
        let metads = (0..MOST_METADS).map(|ordinal| (Metad, ordinal));
        let nebula = &mut self.nebula;
        let leader = nebula.meta_leader().cloned();
        let id = |name| nebula.space_named(name).map(|space| space.id);
        match step {
            Step::CreateSpace(Space(name, partitions, copies)) => {
                let spec = SpaceSpec::new(name, partitions, copies);
                let space = nebula.create_space(&leader?, spec).ok()?;
                self.note_partitions_on_deleted_claims(space);
            }
            Step::DropSpace(name) => nebula.drop_space(&leader?, name).ok()?,
            Step::Fill(name, mebibytes) => nebula.set_partition_bytes(id(name)?, mebibytes << 20),
            Step::FailMoves(name, count) => nebula.fail_moves(id(name)?, count.into()),
            Step::HoldMoves(name) => nebula.hold_moves(id(name)?),
            Step::StopJob(name) => {
                let space = id(name)?;
                let mut jobs = nebula.jobs().rev().filter(|job| job.space == space);
                let job = jobs.find(|j| j.status == JobStatus::Running && !j.tasks.is_empty())?.id;
                drop(jobs);
                nebula.stop_job(&leader?, space, job).ok()?;
            }
            Step::Submit(name, job) => {
                let (kind, parameters) = match job {
                    Foreign::Compact => (COMPACT, Vec::new()),
                    Foreign::WithinZones => (JobKind::DataBalance, Vec::new()),
                    Foreign::AcrossZones => (JobKind::ZoneBalance, Vec::new()),
                    Foreign::Remove(o) => (JobKind::ZoneBalance, vec![storaged(o).job_para()]),
                };
                let (space, known) = (id(name)?, nebula.jobs().next_back().map(|job| job.id));
                let job = nebula.add_job(&leader?, space, kind, parameters).ok()?;
                if Some(job) > known && kind.moves_data() {
                    self.history.foreign_jobs.insert(job);
                }
            }
            Step::KillMetaLeader => nebula.stop(&leader?),
            Step::FreezeMetaLeader => nebula.freeze(&leader?),
            Step::KillMetads => metads.for_each(|(c, ordinal)| nebula.stop(address(c, ordinal))),
            Step::WipeMetads => {
                self.history.note_wipe(nebula);
                let volumes = metads.filter_map(|pod| self.kubernetes.data_volume(pod));
                volumes.for_each(|volume| nebula.destroy_volume(&volume));
            }
            Step::StopForeignHost => nebula.stop(&foreign_host()),
            _ => unreachable!("{step:?} is taken elsewhere"),
        }
        Some(())
    }

    fn heal(&mut self) {
        self.kubernetes.heal();
        self.operator.mishaps.clear();
        self.operator.race = None;
        if let Some(lag) = &mut self.operator.lag {
            lag.until = self.now;
        }
        for space in self.nebula.spaces().map(|space| space.id).collect::<Vec<_>>() {
            self.nebula.fail_moves(space, 0);
            self.nebula.release_moves(space);
        }
        for metad in (0..MOST_METADS).map(|ordinal| address(Metad, ordinal)) {
            if self.nebula.is_frozen(metad) {
                self.nebula.thaw(metad);
            }
        }
        self.start_foreign_host();
    }

    pub(super) fn register_foreign_host(&mut self) {
        if let Some(metad) = self.nebula.meta_leader().cloned() {
            self.nebula.add_hosts(&metad, &[foreign_host()]).expect("a new host");
            self.start_foreign_host();
        }
    }

    fn start_foreign_host(&mut self) {
        if self.has_foreign_host && !self.nebula.is_running(&foreign_host()) {
            let daemon = self.kubernetes.daemon(Storaged, foreign_host(), 1);
            let daemon = Daemon { volume: Some(VolumeId::new("foreign")), ..daemon };
            self.nebula.start(daemon).expect("it does not run");
        }
    }
}
