//! The steps that edit the NebulaCluster.

use nebula_crds::Component::{self, Graphd, Metad, Storaged};

use super::World;
use crate::{
    Race, Step,
    manifest::{Build, Manifest, ZONES},
};

impl World {
    /// Returns false if the step is of another kind.
    pub(super) fn edit_spec(&mut self, step: Step) -> bool {
        let mut spec = self.resource.manifest;
        let earlier = &mut self.earlier_builds;
        let mut rebuild = |component: Component, change: &dyn Fn(Build, Build) -> Build| {
            let (build, earlier) =
                (&mut spec.builds[component as usize], &mut earlier[component as usize]);
            (*build, *earlier) = (change(*build, *earlier), build.mended());
        };
        match step {
            Step::Upgrade(c) => rebuild(c, &|now, _| Build { patch: now.patch + 1, ..now }),
            Step::Tune(c) => rebuild(c, &|now, _| Build { threads: now.threads + 1, ..now }),
            Step::BadImage(c) => rebuild(c, &|now, _| Build { bad_image: true, ..now }),
            Step::BadFlag(c) => rebuild(c, &|now, _| Build { bad_flag: true, ..now }),
            Step::Revert(c) => {
                rebuild(c, &|now, old| if now.is_bad() { now.mended() } else { old })
            }
            Step::Scale(replicas) => spec.replicas[Storaged as usize] = replicas,
            Step::ScaleGraphd(replicas) => spec.replicas[Graphd as usize] = replicas,
            Step::ScaleMetad(replicas) => spec.replicas[Metad as usize] = replicas,
            Step::AllowReplacement(on) => spec.allow_replacement = on,
            Step::Class(class) => spec.class = class,
            Step::ScaleUndrained(replicas) => {
                spec.replicas[Storaged as usize] = replicas;
                if let Some(set) = &mut self.kubernetes.edit(Storaged).workload {
                    (set.replicas, set.generation) = (replicas, set.generation + 1);
                }
            }
            Step::AutoBalance(on) => spec.auto_balance = on,
            Step::AutoFailover(on) => spec.auto_failover = on,
            Step::Pause(on) => spec.paused = on,
            Step::Suspend(on) => spec.suspend = on,
            Step::AddZone => spec.zones += usize::from((1..ZONES.len()).contains(&spec.zones)),
            Step::Narrow => spec.narrow = true,
            Step::Widen => spec.narrow = false,
            Step::AnyZone(on) => spec.any_zone = on,
            Step::Verbosity(level) => spec.verbosity = level,
            Step::Resize(gibibytes) => spec.gibibytes = gibibytes,
            Step::Declare(role) => spec.declared = Some(role),
            Step::InvalidSpec(on) => spec.invalid = on,
            Step::OtherDataPath(on) => spec.other_data_path = on,
            Step::RestartAll => spec.restarts += 1,
            _ => return false,
        }
        let old = self.resource.manifest;
        if spec != old {
            self.before_last_edit = self.snapshot();
            let resource = &mut self.resource;
            resource.generation += i64::from(Manifest { restarts: old.restarts, ..spec } != old);
            resource.version += 1;
            (resource.manifest, resource.desired) = (spec, spec.desired());
            self.kubernetes.stir();
            self.history.note_edit(&spec);
        }
        true
    }

    /// With `enablePVReclaim`, the user gives up all data by this.
    pub(super) fn delete_cluster(&mut self) {
        for step in [Step::InvalidSpec(false), Step::Pause(false)] {
            self.edit_spec(step);
        }
        self.before_last_edit = self.snapshot();
        let resource = &mut self.resource;
        (resource.deleting, resource.version) = (true, resource.version + 1);
        resource.generation += 1;
        self.kubernetes.stir();
    }

    /// Nothing else may act meanwhile, for a pass is under way.
    pub(crate) fn race(&mut self, race: Race) {
        self.note(|| format!("== {race:?}, in the middle of a pass"));
        match race {
            Race::NewSpace(space) => self.befall(Step::CreateSpace(space)),
            Race::Replicas(replicas) => drop(self.edit_spec(Step::Scale(replicas))),
        }
    }
}
