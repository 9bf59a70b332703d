//! A healthy cluster's facts, folded from the objects that the operator renders for it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use nebula_crds::{
    Component::{self, Graphd, Metad, Storaged},
    NebulaCluster,
};
use nebula_meta_client::proto::{self, JobState, MoveState, Partition, ReplicaState, Topology};
use nebula_operator::{
    desired::{Desired, RunAs, Settings},
    facts::{
        Catalogue, Claim, ComponentObjects, FlagFiles, Membership, Need, Object, Observed, Pod,
        Raft, ReplicaStates, Timers, Workload,
    },
    names::{flag_file, flag_file_of, label},
    plan::{Action, Plan, Severity, plan},
    render::{self, DisruptionBudget},
    report,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const STARTED: i64 = 1_700_000_000;
pub(crate) const SPACE: i32 = 1;

pub(crate) struct Cluster {
    manifest: Value,
    pub(crate) settings: Settings,
    pub(crate) seen: Observed,
    pub(crate) topology: Topology,
    pub(crate) raft: ReplicaStates,
}

/// Applies a JSON merge patch.
pub(crate) fn merge(target: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) if target.is_object() => {
            fields.iter().for_each(|(key, value)| merge(&mut target[key], value));
        }
        _ => target.clone_from(patch),
    }
}

pub(crate) fn claim(size: &str) -> Value {
    json!({ "resources": { "requests": { "storage": size } } })
}

fn typed<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).unwrap()
}

impl Cluster {
    /// Only a spec: three of each daemon, with `patch` merged in.
    pub(crate) fn applied(patch: Value) -> Self {
        let pods = json!({ "image": "nebula", "version": "v3.8.0", "replicas": 3 });
        let manifest = json!({
            "apiVersion": "apps.nebula-graph.io/v1alpha1",
            "kind": "NebulaCluster",
            "metadata": { "name": "n", "namespace": "default", "uid": "cluster" },
            "spec": { "metad": pods, "storaged": pods, "graphd": pods },
        });
        let seen = Observed {
            now: Timestamp::from_second(STARTED + 86_400).unwrap(),
            status: Default::default(),
            lifecycle: Default::default(),
            objects: Default::default(),
            nodes: Some(Default::default()),
            foreign_budgets: Vec::new(),
            backups: Vec::new(),
            meta: Err("no metad runs".into()),
            timers: Timers::new(),
            read: Default::default(),
            extra: Default::default(),
        };
        let (settings, topology, raft) = Default::default();
        let mut cluster = Self { manifest, settings, seen, topology, raft };
        cluster.edit(json!({
            "metad": { "dataVolumeClaim": claim("2Gi") },
            "storaged": { "dataVolumeClaims": [claim("10Gi")] },
            "graphd": { "config": { "enable_authorize": true } },
        }));
        cluster.edit(patch);
        cluster
    }

    /// That spec, reached, with a space of six partitions in that many copies.
    pub(crate) fn running(patch: Value, copies: u32) -> Self {
        let mut cluster = Self::applied(patch);
        let desired = cluster.desired();
        for component in Component::ALL {
            cluster.start(&desired, component);
        }
        let others = &mut Arc::make_mut(&mut cluster.seen.objects).others;
        let budgets = Component::ALL.into_iter().flat_map(|component| {
            let desired = &desired;
            DisruptionBudget::when_healthy(component, desired.components[component].replicas)
                .map(move |it| (it.key(&desired.names, component), it.render(desired, component)))
        });
        for (key, object) in render::fixed_objects(&desired, false).into_iter().chain(budgets) {
            others.insert(key, Object::of(&typed(object["metadata"].clone())));
        }
        cluster.place(&desired, copies);
        let plan = cluster.plan();
        cluster.seen.status =
            report::status(&desired, &cluster.seen, &plan, &Default::default()).into();
        cluster
    }

    fn start(&mut self, desired: &Desired, component: Component) {
        let wanted = &desired.components[component];
        let mut set = render::stateful_set(desired, component, wanted.replicas, RunAs::Fixed);
        set["metadata"]["generation"] = json!(1);
        set["status"] = json!({ "replicas": wanted.replicas, "observedGeneration": 1 });
        let keys = [flag_file(component), flag_file_of(&wanted.restart_hash)];
        let files = render::config_map(desired, component, &keys, &[].into(), RunAs::Fixed);
        let objects = self.objects(component);
        objects.workload = Some(Workload::of(&typed(set), component));
        objects.flag_files = Some(FlagFiles::of(&typed(files)));
        for ordinal in 0..wanted.replicas {
            self.change_pod(component, ordinal, json!({}));
            for template in &wanted.claims {
                let claim = Claim {
                    membership: (component == Storaged).then_some(Membership::Joined),
                    volume: Some(desired.names.claim(&template.name, component, ordinal)),
                    class: template.class.clone(),
                    requested: template.bytes,
                    capacity: template.bytes,
                    ..Claim::default()
                };
                let claims = self.objects(component).claims.entry(ordinal).or_default();
                claims.insert(template.name.clone(), claim.into());
            }
        }
    }

    fn place(&mut self, desired: &Desired, copies: u32) {
        let count = desired.components[Storaged].replicas;
        let hosts = (0..count).map(|ordinal| proto::StorageHost {
            host: Some(desired.host(Storaged, ordinal)),
            zone: Some(format!("zone-{ordinal}")),
            own_zone: true,
            online: true,
        });
        let partitions = (0..6).map(|index: u32| Partition {
            id: index.cast_signed() + 1,
            hosts: (0..copies).map(|copy| (index + copy) % count).collect(),
            leader: Some(index % count),
        });
        let space = proto::Space {
            id: SPACE,
            name: "orders".into(),
            replica_factor: copies,
            zones: hosts.clone().filter_map(|host| host.zone).collect(),
            partitions: partitions.collect(),
            jobs: Vec::new(),
            vid_length: Some(32),
        };
        let state = |leader| ReplicaState { voting: true, leader, term: 1, committed: 10 };
        for partition in &space.partitions {
            for &host in &partition.hosts {
                let states = self.raft.entry((Storaged, host)).or_default();
                states.insert((SPACE, partition.id), state(partition.leader == Some(host)));
            }
        }
        for ordinal in 0..desired.components[Metad].replicas {
            self.raft.insert((Metad, ordinal), [((0, 0), state(ordinal == 0))].into());
        }
        self.seen.extra.led.extend((0..count).map(|ordinal| (ordinal, Default::default())));
        self.topology = Topology {
            digests: None,
            hosts: hosts.collect(),
            spaces: vec![space],
            leader: Some(desired.host(Metad, 0)),
            version: "3.8.0".into(),
        };
    }

    /// As a suspend leaves it: with its ConfigMaps and claims only.
    pub(crate) fn suspended(patch: Value) -> Self {
        let mut cluster = Self::running(patch, 3);
        for component in Component::ALL {
            let objects = cluster.objects(component);
            (objects.workload, objects.pods) = Default::default();
        }
        cluster.lose_metad();
        cluster
    }

    pub(crate) fn lose_metad(&mut self) {
        (self.topology.leader, self.seen.meta) = (None, Err("no answer".into()));
    }

    pub(crate) fn created_at(&mut self, time: Timestamp) {
        self.manifest["metadata"]["creationTimestamp"] = json!(time.to_string());
    }

    pub(crate) fn edit(&mut self, patch: Value) {
        merge(&mut self.manifest["spec"], &patch);
    }

    pub(crate) fn desired(&self) -> Desired {
        render::prepare(&typed::<NebulaCluster>(self.manifest.clone()), &self.settings, None)
            .unwrap()
    }

    pub(crate) fn objects(&mut self, component: Component) -> &mut ComponentObjects {
        &mut Arc::make_mut(&mut self.seen.objects).components[component]
    }

    pub(crate) fn pod(&mut self, component: Component, ordinal: u32) -> &mut Pod {
        self.objects(component).pods.get_mut(&ordinal).unwrap()
    }

    pub(crate) fn workload(&mut self, component: Component) -> &mut Workload {
        self.objects(component).workload.as_mut().unwrap()
    }

    /// Its copies stop following their leaders.
    pub(crate) fn fall_behind(&mut self, component: Component, ordinal: u32) {
        let states = self.raft.get_mut(&(component, ordinal)).unwrap().values_mut();
        states.filter(|state| !state.leader).for_each(|state| state.committed = 1);
    }

    /// Adds someone else's job across zones, with moves of partition 1 from one host to another.
    pub(crate) fn add_job(&mut self, state: JobState, moves: &[(u32, u32, MoveState)]) {
        let moves = moves.iter().map(|&(source, target, state)| proto::Move {
            partition: 1,
            source,
            target,
            state: state.into(),
        });
        self.topology.spaces[0].jobs = vec![proto::Job {
            id: 1,
            kind: proto::JobKind::AcrossZones.into(),
            state: state.into(),
            moves: moves.collect(),
            ..Default::default()
        }];
    }

    pub(crate) fn data_claim(&mut self, component: Component, ordinal: u32) -> &mut Claim {
        let claims = self.objects(component).claims.get_mut(&ordinal).unwrap();
        claims.get_mut(&format!("{component}-data")).unwrap()
    }

    /// The pod template that the operator would write now.
    pub(crate) fn template(&self, component: Component) -> Value {
        let desired = self.desired();
        let run_as = self.seen.run_as(&desired.settings, component);
        render::stateful_set(&desired, component, 1, run_as)["spec"]["template"].take()
    }

    /// Puts a Ready pod of the present spec there, with `patch` merged into its object.
    pub(crate) fn change_pod(&mut self, component: Component, ordinal: u32, patch: Value) {
        let mut pod = self.template(component);
        let started = Timestamp::from_second(STARTED).unwrap().to_string();
        let caught_up =
            (component != Graphd).then(|| json!({ label::CAUGHT_UP: STARTED.to_string() }));
        let running = json!({
            "metadata": { "uid": format!("{component}-{ordinal}"), "labels": caught_up.unwrap_or(json!({})) },
            "spec": { "nodeName": format!("node-{ordinal}") },
            "status": {
                "podIP": "10.0.0.1",
                "conditions": [{ "type": "Ready", "status": "True" }],
                "containerStatuses": [container_status(component.name(), true, json!({ "running": { "startedAt": started } }))],
            },
        });
        let owner = json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "name": component.to_string(), "uid": "workload", "controller": true });
        merge(&mut pod, &json!({ "metadata": { "ownerReferences": [owner] } }));
        merge(&mut pod, &running);
        merge(&mut pod, &patch);
        self.objects(component).pods.insert(ordinal, Pod::of(&typed(pod), component).into());
    }

    /// Gives the StatefulSet and the flag file the present spec, as the operator's writes would.
    pub(crate) fn write_template(&mut self, component: Component) {
        let (pods, claims) = {
            let objects = self.objects(component);
            (objects.pods.clone(), objects.claims.clone())
        };
        let old_files = self.objects(component).flag_files.clone();
        self.start(&self.desired(), component);
        let objects = self.objects(component);
        (objects.pods, objects.claims) = (pods, claims);
        if let Some((new, old)) = objects.flag_files.as_mut().zip(old_files) {
            new.files = old.files.into_iter().chain(new.files.clone()).collect();
        }
    }

    /// Plans with every read that the plan asks for, and keeps its timers for the next one.
    pub(crate) fn plan(&mut self) -> Plan {
        let desired =
            render::in_force(&self.desired().into(), &self.seen.status.ledger, &self.seen.objects);
        if self.topology.leader.is_some() {
            self.seen.meta = Catalogue::new(self.topology.clone(), &desired);
        }
        self.seen.extra.raft = Raft::judge(&self.raft, &self.raft);
        self.seen.read = [Need::Live].into();
        loop {
            let plan = plan(&desired, &self.seen);
            if plan.needs.is_subset(&self.seen.read) {
                self.seen.timers.clone_from(&plan.timers);
                return plan;
            }
            self.seen.read.extend(plan.needs);
        }
    }

    /// Lets that much time pass with nothing changing.
    pub(crate) fn wait(&mut self, time: Duration) {
        self.plan();
        self.seen.now = self.seen.now.checked_add(time).unwrap();
    }

    /// The names of the pods that the plan stops.
    pub(crate) fn stops(&mut self) -> Vec<String> {
        let stopped = |action: &Action| match action {
            Action::DeletePod { pod, .. } | Action::EvictPod { pod, .. } => {
                Some(format!("{}-{}", pod.component, pod.ordinal))
            }
            _ => None,
        };
        self.plan().actions().filter_map(stopped).collect()
    }

    /// Every action of the plan, by name.
    pub(crate) fn actions(&mut self) -> Vec<&'static str> {
        self.plan().actions().map(<&str>::from).collect()
    }

    /// Every reason of the plan, by name.
    pub(crate) fn reasons(&mut self) -> Vec<&'static str> {
        self.plan().reasons.iter().map(|reason| reason.code()).collect()
    }

    #[track_caller]
    pub(crate) fn assert_says(&mut self, severity: Severity, code: &str, words: &[&str]) {
        let reasons = self.plan().reasons;
        let found = reasons.iter().any(|reason| {
            (reason.severity(), reason.code()) == (severity, code)
                && words.iter().all(|word| reason.to_string().contains(word))
        });
        assert!(found, "no {severity:?} {code} with {words:?} in {reasons:#?}");
    }
}

pub(crate) fn container_status(name: &str, ready: bool, state: Value) -> Value {
    json!({ "name": name, "ready": ready, "state": state, "image": name, "imageID": "", "restartCount": 0 })
}

#[test]
fn a_reached_spec_needs_no_action_and_gives_no_reason() {
    let plan = Cluster::running(json!({}), 3).plan();
    assert_eq!((plan.steps, plan.reasons), (vec![], vec![]));
}
