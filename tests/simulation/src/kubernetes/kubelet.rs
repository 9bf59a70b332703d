//! Kubelets: they start, restart, probe and stop the daemons of the NebulaGraph model.

use std::{net::Ipv4Addr, time::Duration};

use nebula_crds::Component;
use nebula_operator::facts::PodState;
use nebula_stand_in::{Daemon, Model, Role};

use super::{Kubernetes, PodKey};
use crate::manifest::{HEARTBEAT, address, whole_seconds};

/// Shorter than a real kubelet's, so that stories settle sooner.
const LONGEST_BACKOFF: Duration = Duration::from_secs(20);

impl Kubernetes {
    pub(super) fn run_kubelets(&mut self, nebula: &mut Model) {
        let placed = self.sandboxes.iter().filter_map(|(key, pod)| Some((*key, pod.machine?)));
        for (pod, machine) in placed.collect::<Vec<_>>() {
            match self.machines[machine].noticed_at {
                None => self.tend(pod, nebula),
                Some(at) if at <= self.now => self.set_ready(pod, false),
                Some(_) => {}
            }
        }
    }

    fn tend(&mut self, key: PodKey, nebula: &mut Model) {
        let Some(pod) = self.pod(key) else { return };
        if self.sandboxes[&key].due.is_some_and(|due| due > self.now) {
            return;
        }
        let host = address(key.0, key.1);
        if pod.terminating {
            self.delete_pod(key, true, nebula);
        } else if !matches!(pod.state, PodState::Running { .. }) {
            self.start(key, nebula);
        } else if nebula.is_running(host) {
            self.set_ready(key, nebula.is_serving_http(host) && !nebula.is_frozen(host));
        } else {
            self.crash(key);
        }
    }

    fn start(&mut self, key: PodKey, nebula: &mut Model) {
        let (component, ordinal) = key;
        let sandbox = &self.sandboxes[&key];
        let (build, is_first) = (sandbox.template.build, sandbox.crashes == 0);
        let metads = sandbox.template.revision.metads.expect("every template has a list");
        let file = format!("{}.conf", sandbox.template.revision.restart_hash);
        let Some(&verbosity) = self.flag_files[component].get(&file) else { return };
        if build.bad_image {
            return self.set_state(key, PodState::ImageUnavailable(build.version()));
        }
        // A daemon that exits at once may or may not be seen running.
        let exits = build.bad_flag || self.crash_loops.contains(&key);
        if exits && (!is_first || self.rng.bool()) {
            return self.crash(key);
        }
        if !exits {
            let daemon = self.daemon(component, address(component, ordinal).clone(), metads);
            let daemon = Daemon { volume: self.data_volume(key), ..daemon };
            nebula.start(daemon).expect("no other pod has its name or its volume");
        }
        let (since, exits_at) = (whole_seconds(self.now), exits.then(|| self.soon(100..900)));
        let ip = Ipv4Addr::from_bits(self.version as u32).into();
        self.edit_pod(key, |pod| {
            (pod.state, pod.has_run) = (PodState::Running { since }, true);
            pod.ip.get_or_insert(ip);
        });
        if let Some(sandbox) = self.sandboxes.get_mut(&key) {
            (sandbox.due, sandbox.verbosity) = (exits_at, verbosity);
        }
    }

    /// A daemon of this cluster that is told of that many metads, without a volume.
    pub(crate) fn daemon(
        &self,
        component: Component,
        host: nebula_stand_in::Addr,
        metads: u32,
    ) -> Daemon {
        let role = match component {
            Component::Metad => Role::Meta,
            Component::Storaged => Role::Storage,
            Component::Graphd => Role::Graph,
        };
        let metads = (0..metads).map(|ordinal| address(Component::Metad, ordinal).clone());
        Daemon {
            heartbeat: HEARTBEAT,
            cluster_id_on_volume: component == Component::Storaged,
            ..Daemon::new(role, host, metads.collect())
        }
    }

    /// Whether a daemon has exited and does not serve again.
    pub(crate) fn has_crash_loop(&self, nebula: &Model) -> bool {
        let mut crashed = self.sandboxes.iter().filter(|(_, sandbox)| sandbox.crashes > 0);
        crashed.any(|((component, ordinal), _)| !nebula.is_serving(address(*component, *ordinal)))
    }

    fn crash(&mut self, key: PodKey) {
        self.set_state(key, PodState::Crashing(format!("{} exited with status 1", key.0)));
        if self.pod(key).is_some_and(|pod| pod.ready || !pod.has_run) {
            self.edit_pod(key, |pod| (pod.ready, pod.has_run) = (false, true));
        }
        if let Some(sandbox) = self.sandboxes.get_mut(&key) {
            let backoff = Duration::from_secs(1 + 10 * u64::from(sandbox.crashes));
            sandbox.due = Some(self.now + backoff.min(LONGEST_BACKOFF));
            sandbox.crashes += 1;
        }
    }

    fn set_state(&mut self, key: PodKey, state: PodState) {
        if self.pod(key).is_some_and(|pod| pod.state != state) {
            self.edit_pod(key, |pod| pod.state = state);
        }
    }

    fn set_ready(&mut self, key: PodKey, ready: bool) {
        if self.pod(key).is_some_and(|pod| pod.ready != ready) {
            self.edit_pod(key, |pod| pod.ready = ready);
        }
    }
}
