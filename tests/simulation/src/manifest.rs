//! The NebulaCluster as the user edits it, and the names that follow from it.

use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;
use nebula_crds::{Component, NebulaCluster};
use nebula_operator::{
    desired::{Desired, Settings},
    render,
};
use nebula_stand_in::Addr;
use serde_json::{Value, json};

use crate::Setup;

pub(crate) const ZONES: [&str; 4] = ["a", "b", "c", "d"];
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(10);
pub(crate) const CLUSTER_UID: &str = "cluster";
/// The user and the space that a spec can declare.
pub(crate) const APP: &str = "app";
pub(crate) const DECLARED: &str = "declared";
pub(crate) const STORAGE_CLASS: &str = "disk";
/// Each StorageClass that exists: its name, whether it can expand, and whether it makes volumes.
pub(crate) const CLASSES: [(&str, bool, bool); 3] =
    [(STORAGE_CLASS, true, true), ("fixed", false, true), ("never", true, false)];
/// No story has a pod or a claim at or above this ordinal.
pub(crate) const ORDINALS: u32 = 16;
const EPOCH: i64 = 1_800_000_000;

/// What a daemon is started with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Build {
    pub patch: u32,
    pub threads: u32,
    pub bad_image: bool,
    pub bad_flag: bool,
}

impl Build {
    pub(crate) fn is_bad(self) -> bool {
        self.bad_image || self.bad_flag
    }

    pub(crate) fn mended(self) -> Self {
        Self { bad_image: false, bad_flag: false, ..self }
    }

    pub(crate) fn version(self) -> String {
        format!("v3.8.{}{}", self.patch, if self.bad_image { "-typo" } else { "" })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Manifest {
    pub replicas: [u32; 3],
    pub builds: [Build; 3],
    pub zones: usize,
    pub auto_balance: bool,
    pub auto_failover: bool,
    pub retain: bool,
    pub any_zone: bool,
    pub narrow: bool,
    pub log_volume: bool,
    pub reclaim: bool,
    pub invalid: bool,
    pub other_data_path: bool,
    pub paused: bool,
    pub suspend: bool,
    pub verbosity: u8,
    /// As in `Step::Declare`. `None` is no `auth`.
    pub declared: Option<Option<&'static str>>,
    pub gibibytes: u64,
    pub class: &'static str,
    pub allow_replacement: bool,
    /// An annotation, so a change to it makes no new generation.
    pub restarts: u32,
}

impl Manifest {
    pub(crate) fn of(setup: &Setup) -> Self {
        Self {
            replicas: [setup.metads, setup.hosts, 1],
            zones: setup.zones,
            auto_balance: setup.auto_balance,
            auto_failover: setup.auto_failover,
            retain: setup.retain,
            narrow: setup.narrow,
            log_volume: setup.log_volume,
            reclaim: setup.reclaim,
            gibibytes: 10,
            class: STORAGE_CLASS,
            ..Self::default()
        }
    }

    pub(crate) fn wanted(&self, component: Component) -> u32 {
        self.replicas[component as usize]
    }

    pub(crate) fn build(&self, component: Component) -> Build {
        self.builds[component as usize]
    }

    /// For an invalid manifest, what the operator would work from if it were valid.
    ///
    /// Rendering costs more than many passes, and stories share most of their specs.
    pub(crate) fn desired(&self) -> Arc<Desired> {
        thread_local!(static KNOWN: RefCell<HashMap<Manifest, Arc<Desired>>> = RefCell::default());
        KNOWN.with_borrow_mut(|known| {
            if known.len() > 10_000 {
                known.clear();
            }
            let settings = Settings { cluster_domain: "k".into(), ..Settings::default() };
            let make = || render::prepare(&self.cluster(), &settings, None).expect("a valid spec");
            known.entry(*self).or_insert_with(|| Arc::new(make())).clone()
        })
    }

    fn cluster(&self) -> NebulaCluster {
        let claim = |gibibytes: u64| {
            let requests = json!({ "storage": format!("{gibibytes}Gi") });
            json!({ "resources": { "requests": requests }, "storageClassName": self.class })
        };
        let [mut metad, mut storaged, graphd] = Component::ALL.map(|c| self.component(c));
        metad["dataVolumeClaim"] = claim(1);
        if self.zones > 0 {
            metad["config"]["zone_list"] = json!(ZONES[..self.zones].join(","));
        }
        storaged["dataVolumeClaims"] = json!([claim(self.gibibytes)]);
        storaged["logVolumeClaim"] = json!(self.log_volume.then(|| claim(1)));
        storaged["enableAutoBalance"] = json!(self.auto_balance);
        storaged["pendingGracePeriod"] = json!("60s");
        storaged["scaleInVolumePolicy"] = json!(if self.retain { "Retain" } else { "Delete" });
        storaged["zonePlacement"] = json!(if self.any_zone { "Available" } else { "Even" });
        storaged["nodeSelector"] = json!(self.narrow.then(|| json!({ "pool": "first" })));
        if self.other_data_path {
            storaged["config"]["data_path"] = json!("data/elsewhere");
        }
        if self.verbosity > 0 {
            storaged["config"]["v"] = json!(self.verbosity.to_string());
        }
        let restart = if self.restarts > 0 { self.restarts.to_string() } else { String::new() };
        let user = |role| {
            let secret = json!({ "name": APP, "key": "password" });
            json!([{ "name": APP, "passwordSecret": secret, "roles": [{ "space": DECLARED, "role": role }] }])
        };
        let space = json!([{ "name": DECLARED, "partitions": 4, "vidType": "FIXED_STRING(32)" }]);
        let cluster = json!({
            "apiVersion": "apps.nebula-graph.io/v1alpha1",
            "kind": "NebulaCluster",
            "metadata": {
                "name": "g",
                "namespace": "n",
                "uid": CLUSTER_UID,
                "creationTimestamp": timestamp(Duration::ZERO).to_string(),
                "annotations": { "nebula-graph.io/restart-timestamp": restart },
            },
            "spec": {
                "metad": metad,
                "storaged": storaged,
                "graphd": graphd,
                "auth": self.declared.map(|role| json!({ "users": role.map(user) })),
                "spaces": self.declared.map(|_| space),
                "enablePVReclaim": self.reclaim,
                "allowVolumeReplacement": self.allow_replacement,
                "paused": self.paused,
                "suspend": self.suspend,
                "enableAutoFailover": self.auto_failover,
                "failoverPeriod": "60s",
            },
        });
        serde_json::from_value(cluster).expect("a well-formed manifest")
    }

    fn component(&self, component: Component) -> Value {
        let build = self.build(component);
        let threads = if build.bad_flag { "many".into() } else { (build.threads + 1).to_string() };
        json!({
            "replicas": self.wanted(component),
            "image": format!("vesoft/nebula-{component}"),
            "version": build.version(),
            "config": { "num_io_threads": threads },
        })
    }
}

pub(crate) fn timestamp(time: Duration) -> Timestamp {
    Timestamp::constant(EPOCH, 0) + time
}

/// A time as the API server stores it.
pub(crate) fn whole_seconds(time: Duration) -> Timestamp {
    timestamp(Duration::from_secs(time.as_secs()))
}

/// The identity of a pod's daemon.
pub(crate) fn address(component: Component, ordinal: u32) -> &'static Addr {
    static ALL: LazyLock<[Vec<Addr>; 3]> = LazyLock::new(|| {
        [("metad", 9559), ("storaged", 9779), ("graphd", 9669)].map(|(name, port)| {
            let host = |ordinal| format!("g-{name}-{ordinal}.g-{name}-headless.n.svc.k");
            (0..ORDINALS).map(|ordinal| Addr::new(host(ordinal), port)).collect()
        })
    });
    &ALL[component as usize][ordinal as usize]
}

pub(crate) fn storaged(ordinal: u32) -> &'static Addr {
    address(Component::Storaged, ordinal)
}

/// The ordinal of the pod that has this identity, if one can.
pub(crate) fn ordinal_of(component: Component, host: &Addr) -> Option<u32> {
    (0..ORDINALS).find(|ordinal| address(component, *ordinal) == host)
}

/// Named like one of our pods beyond any count, but in another namespace.
pub(crate) fn foreign_host() -> Addr {
    Addr::new("g-storaged-14.g-storaged-headless.other.svc.k", 9779)
}
