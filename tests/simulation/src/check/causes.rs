//! The states that really need a person, and what that person would do.

use nebula_crds::Component::{self, Metad, Storaged};
use nebula_stand_in::Space;

use crate::{
    Step,
    generate::{LATE_SPACES, SPACES},
    manifest::{CLASSES, STORAGE_CLASS, foreign_host, ordinal_of, storaged},
    world::{INHERITED, World},
};

pub(super) struct Cause {
    /// The reasons under which status may report it.
    pub reasons: &'static [&'static str],
    pub remedy: Remedy,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Remedy {
    Take(Step),
    WithdrawRebuild(Component, u32),
    WithdrawRestart(Component),
    /// It would take a restore, or work outside Kubernetes.
    None,
}

impl World {
    /// Every cause that holds now that all faults are healed.
    pub(super) fn causes(&self) -> Vec<Cause> {
        let (spec, kubernetes) = (&self.resource.manifest, &self.kubernetes);
        let mut causes = Vec::new();
        let mut add = |holds: bool, reasons, remedy| {
            causes.extend(holds.then_some(Cause { reasons, remedy }));
        };
        for component in Component::ALL {
            let (build, revert) = (spec.build(component), Remedy::Take(Step::Revert(component)));
            add(build.bad_image, &["ImagePullFailed"][..], revert);
            add(build.bad_flag, &["PodsCrashing"], revert);
            let is_downgrade = build.patch < self.history.newest_patches[component as usize];
            add(is_downgrade, &["VersionRefused"], Remedy::Take(Step::Upgrade(component)));
            let set = kubernetes.of(component).workload.as_ref();
            let asked = set.and_then(|set| set.restart_ordinal.as_ref()?.parse::<u32>().ok());
            let is_beyond = asked.is_some_and(|ordinal| ordinal >= spec.wanted(component));
            add(is_beyond, &["BadRestartOrdinal"], Remedy::WithdrawRestart(component));
        }
        if let Some(metad) = self.nebula.spinning_metad().and_then(|m| ordinal_of(Metad, m)) {
            let is_alone = (0..self.metads()).any(|o| self.has_lost_its_volume((Metad, o)));
            let kill = Remedy::Take(Step::Kill(Metad, metad));
            add(!spec.auto_failover || is_alone, &["PlannerSpinning"], kill);
        }
        add(self.history.orphaned_volumes.is_some(), &["CatalogueMismatch"], Remedy::None);
        add(spec.invalid, &["InvalidSpec"], Remedy::Take(Step::InvalidSpec(false)));
        add(spec.other_data_path, &["ImmutableSetting"], Remedy::Take(Step::OtherDataPath(false)));
        let is_outvoted =
            kubernetes.of(Metad).workload.is_none() && self.metads_would_be_outvoted();
        add(is_outvoted, &["MetadVolumesMissing"], Remedy::None);
        let shares = |space: &Space| {
            space.replica_factor > 1 && space.parts_on(&foreign_host()).next().is_some()
        };
        add(self.nebula.spaces().any(shares), &["ForeignHostUnchecked"], Remedy::None);
        let has_indexes = !self.nebula.text_indexes().is_empty();
        let (is_led, is_single) = (self.nebula.meta_leader().is_some(), self.metads() < 3);
        for ordinal in 0..self.metads() {
            let is_lost = self.has_lost_its_volume((Metad, ordinal));
            let fail_over = Remedy::Take(Step::AutoFailover(true));
            add(is_lost && is_led && !spec.auto_failover, &["MemberLost"], fail_over);
            add(is_lost && !is_led, &["MemberLost"], Remedy::None);
            let is_asked_for =
                kubernetes.pod((Metad, ordinal)).is_some_and(|it| it.rebuild_requested);
            let drop_indexes = Remedy::Take(Step::TextIndex(false));
            add((is_lost || is_asked_for) && has_indexes, &["RebuildRefused"], drop_indexes);
            add(
                is_asked_for && is_single,
                &["RebuildRefused"],
                Remedy::WithdrawRebuild(Metad, ordinal),
            );
        }
        let is_deleted = |it| kubernetes.of(Metad).loses_claims(it);
        for ordinal in (0..self.metads()).filter(|it| is_deleted(*it)) {
            add(true, &["ClaimsTerminating"], Remedy::Take(Step::RebuildMetad(ordinal)));
        }
        let makes_volumes = CLASSES.iter().any(|class| class.0 == spec.class && class.2);
        add(
            !makes_volumes,
            &[
                "VolumeReplacementRefused",
                "PodsStarting",
                "UnknownStorageClass",
                "MetadChangeRefused",
                "VolumeChangeRefused",
            ],
            Remedy::Take(Step::Class(STORAGE_CLASS)),
        );
        for pod in self.members().filter(|pod| self.needs_new_volumes(*pod)) {
            let allow = Remedy::Take(Step::AllowReplacement(true));
            let is_of_class = kubernetes.data_claim(pod).is_some_and(|it| {
                it.class.as_deref() == Some(STORAGE_CLASS) && spec.class == STORAGE_CLASS
            });
            add(
                !spec.allow_replacement && !is_of_class && makes_volumes,
                &["VolumeChangeRefused"],
                allow,
            );
            let (holds, remedy) = match pod {
                (Metad, _) if spec.wanted(Metad) == 1 => (true, Remedy::Take(Step::ScaleMetad(3))),
                (Metad, _) => (has_indexes, Remedy::Take(Step::TextIndex(false))),
                (_, ordinal) if self.would_be_fuller_than(80, ordinal) => {
                    (true, Remedy::Take(Step::Resize(100)))
                }
                (_, ordinal) => {
                    self.lack_of_peers(ordinal).map_or((false, Remedy::None), |it| (true, it))
                }
            };
            add(holds && makes_volumes, &["VolumeReplacementRefused"], remedy);
        }

        for ordinal in 0..INHERITED {
            let pod = (Storaged, ordinal);
            // The state of a peer outside Kubernetes cannot be checked.
            let mut partitions = self.nebula.spaces().flat_map(|space| &space.partitions);
            let has_foreign_peer = partitions.any(|part| {
                part.peers.contains(storaged(ordinal)) && part.peers.contains(&foreign_host())
            });
            let is_possible = self.may_rebuild(ordinal).is_ok() && !has_foreign_peer;
            let is_asked_for = kubernetes.pod(pod).is_some_and(|pod| pod.rebuild_requested);
            add(
                is_asked_for && !is_possible,
                &["RebuildRefused"],
                Remedy::WithdrawRebuild(Storaged, ordinal),
            );
            let is_deleted = kubernetes.data_claim(pod).is_some_and(|claim| claim.terminating);
            let rebuild = if is_possible && ordinal < spec.wanted(Storaged) {
                Step::Rebuild(ordinal)
            } else {
                Step::DeletePod(Storaged, ordinal)
            };
            add(is_deleted, &["ClaimsTerminating"], Remedy::Take(rebuild));
            add(
                self.is_stranded(pod),
                &["VolumeCannotMove", "VolumeNodeUnavailable", "VolumeReplacementRefused"],
                Remedy::Take(Step::Widen),
            );
            let is_lost = self.has_lost_its_volume(pod);
            if !self.nebula.is_registered(storaged(ordinal)) {
                // Only a claim that no daemon has run on may be released unasked.
                let was_used = kubernetes.data_claim(pod).is_some_and(|c| c.membership.is_some());
                add(is_lost && was_used, &["VolumeNodeUnavailable"], Remedy::None);
            } else if is_lost {
                let fail_over = Remedy::Take(Step::AutoFailover(true));
                add(
                    !spec.auto_failover && ordinal < spec.wanted(Storaged),
                    &["MemberLost"],
                    fail_over,
                );
                add(!is_possible, &["RebuildRefused", "DrainBlocked"], Remedy::None);
            }
        }
        let registered = self.nebula.hosts().filter_map(|host| ordinal_of(Storaged, host.addr));
        let keep_all = Remedy::Take(Step::Scale(registered.max().map_or(0, |last| last + 1)));
        add(self.shortage().is_some(), &["TooFewHosts", "ZoneWouldEmpty"], keep_all);
        add(self.drain_could_fill_a_volume(), &["NotEnoughRoom"], keep_all);

        let claims = kubernetes.of(Storaged).claims.values().flat_map(|claims| claims.values());
        let largest = claims.map(|claim| claim.requested >> 30).max().unwrap_or(0);
        add(
            largest > spec.gibibytes,
            &["VolumeChangeRefused"],
            Remedy::Take(Step::Resize(largest)),
        );
        causes
    }

    /// The remedy, if a storaged has a partition alone, or with the host outside Kubernetes.
    fn lack_of_peers(&self, ordinal: u32) -> Option<Remedy> {
        let space = self.nebula.spaces().find(|space| {
            space.partitions.iter().any(|part| {
                part.peers.contains(storaged(ordinal))
                    && (part.peers.len() == 1 || part.peers.contains(&foreign_host()))
            })
        })?;
        let name = SPACES.into_iter().chain(LATE_SPACES).find(|name| *name == space.name);
        Some(name.map_or(Remedy::None, |name| Remedy::Take(Step::DropSpace(name))))
    }

    pub(super) fn remedy(&mut self, remedy: Remedy) {
        self.note(|| format!("== a person acts: {remedy:?}"));
        match remedy {
            Remedy::Take(step) => self.take(step),
            Remedy::WithdrawRebuild(component, ordinal) => {
                self.kubernetes.edit_pod((component, ordinal), |pod| pod.rebuild_requested = false);
            }
            Remedy::WithdrawRestart(component) => {
                if let Some(set) = &mut self.kubernetes.edit(component).workload {
                    set.restart_ordinal = None;
                }
            }
            Remedy::None => {}
        }
    }
}
