//! Watches the stand-in's ground truth throughout a roll or a drain.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use nebula_crds::{
    Component::{Graphd, Metad},
    NebulaCluster,
};
use nebula_scenarios::Cluster;
use nebula_stand_in::{Addr, Model, Role, Stop};
use tokio::task::JoinSet;

use crate::user::User;

/// Several times what a pod takes to turn Ready, so that trusting readiness would cost a majority.
pub(crate) const SLOW_CATCH_UP: Duration = Duration::from_secs(2);
const SAMPLE_PERIOD: Duration = Duration::from_millis(20);

pub(crate) struct Checker {
    cluster: Cluster,
    replicated_meta: bool,
    earlier_stops: usize,
    first_fault: Arc<OnceLock<String>>,
    _sampler: JoinSet<()>,
}

impl Checker {
    /// Slows catching up, and starts to sample. A lone metad or graphd, and a space with fewer than
    /// three copies, cannot stay available and are not judged.
    pub(crate) async fn start(cluster: &Cluster) -> Result<Self> {
        let spec = cluster.api::<NebulaCluster>().get(&cluster.name).await?.spec;
        let metads = spec.replicas(Metad) as usize;
        let graphds: Vec<_> =
            (0..spec.replicas(Graphd)).map(|ordinal| cluster.daemon(Graphd, ordinal)).collect();
        let earlier_stops = cluster.model(|model| {
            model.timing.catch_up = SLOW_CATCH_UP;
            model.stops().len()
        });
        let (first_fault, mut sampler) = (Arc::new(OnceLock::new()), JoinSet::new());
        let (sampled, found) = (cluster.clone(), first_fault.clone());
        sampler.spawn(async move {
            loop {
                if let Err(fault) = sampled.model(|model| sample(model, metads, &graphds)) {
                    found.get_or_init(|| fault.to_string());
                    return;
                }
                tokio::time::sleep(SAMPLE_PERIOD).await;
            }
        });
        Ok(Self {
            cluster: cluster.clone(),
            replicated_meta: metads > 1,
            earlier_stops,
            first_fault,
            _sampler: sampler,
        })
    }

    /// The stops of metad and storaged so far.
    pub(crate) fn stops(&self) -> Vec<Stop> {
        self.cluster.model(|model| model.stops()[self.earlier_stops..].to_vec())
    }

    /// Fails if a majority was ever lost. Returns the stops.
    pub(crate) fn majorities_held(self) -> Result<Vec<Stop>> {
        if let Some(fault) = self.first_fault.get() {
            bail!("{fault}, with these stops: {:#?}", self.stops());
        }
        let stops = self.stops();
        for stop in &stops {
            let broke_meta = stop.broke_meta_majority && self.replicated_meta;
            ensure!(!broke_meta && stop.broke_partitions.is_empty(), "a majority went: {stop:?}");
        }
        let incidents = self.cluster.model(|model| model.incidents().to_vec());
        ensure!(incidents.is_empty(), "traps were sprung: {incidents:?}");
        Ok(stops)
    }

    /// Also fails if a storaged was stopped while it led a replicated partition.
    pub(crate) fn roll_was_clean(self) -> Result<Vec<Stop>> {
        let stops = self.majorities_held()?;
        for stop in stops.iter().filter(|stop| stop.role == Role::Storage) {
            ensure!(stop.led_partitions == 0, "a leader was stopped: {stop:?}");
        }
        Ok(stops)
    }
}

fn sample(model: &Model, metads: usize, graphds: &[Addr]) -> Result<()> {
    let (now, voters) = (model.now(), model.caught_up_metads().count());
    ensure!(metads == 1 || voters * 2 > metads, "at {now:?} only {voters} metads were caught up");
    let away = graphds.iter().filter(|graphd| !model.is_serving(graphd)).count();
    ensure!(away <= 1, "at {now:?} {away} graphd were away");
    for space in model.spaces().filter(|space| space.replica_factor >= 3) {
        for partition in &space.partitions {
            let members = model.caught_up_members(partition).count();
            ensure!(
                members * 2 > partition.peers.len(),
                "at {now:?} partition {} of {} had {members} caught-up members",
                partition.id,
                space.name
            );
        }
    }
    Ok(())
}
