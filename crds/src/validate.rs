//! What a spec must satisfy beyond its schema.

use crate::{Component, GoDuration, NebulaClusterSpec, Resources, StorageClaim, parse_quantity};

/// A pod's revision label is `<name>-storaged-<ten characters>`, and holds 63.
pub(crate) const MAX_NAME: usize = 43;

/// The operator sets these; another value would split or misname the cluster.
const RESERVED_FLAGS: [&str; 7] = [
    "cluster_id_path",
    "daemonize",
    "flagfile",
    "fromenv",
    "local_ip",
    "meta_server_addrs",
    "tryfromenv",
];

/// One fault in a spec.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    /// The path of the field.
    pub field: String,
    /// What is wrong, and what to do.
    pub problem: String,
}

#[derive(Default)]
struct Faults(Vec<Invalid>);

impl Faults {
    fn unless(&mut self, valid: bool, field: impl ToString, problem: impl ToString) {
        if !valid {
            self.0.push(Invalid { field: field.to_string(), problem: problem.to_string() });
        }
    }

    fn duration(&mut self, field: &str, value: Option<&GoDuration>) {
        let valid = value.is_none_or(|value| value.get().is_some());
        self.unless(valid, field, "not a duration; write one such as 90s, 5m or 1h30m");
    }

    fn resources(&mut self, field: &str, resources: &Resources) {
        for (side, amounts) in [("requests", &resources.requests), ("limits", &resources.limits)] {
            for (name, amount) in amounts {
                self.unless(
                    parse_quantity(&amount.0).is_some(),
                    format_args!("{field}.resources.{side}.{name}"),
                    format_args!("`{}` is not a quantity; write one such as 500m or 2Gi", amount.0),
                );
            }
        }
    }

    fn claim(&mut self, field: &str, claim: &StorageClaim) {
        self.unless(
            claim.bytes().is_some_and(|bytes| bytes > 0),
            format_args!("{field}.resources.requests.storage"),
            "a size is required; write one such as 10Gi",
        );
    }
}

impl NebulaClusterSpec {
    /// Every fault of this spec, for a cluster of that name.
    pub fn validate(&self, name: &str) -> Vec<Invalid> {
        let mut faults = Faults::default();
        faults.unless(
            name.len() <= MAX_NAME && is_service_name(name),
            "metadata.name",
            format_args!(
                "the name is used in Service names: start it with a letter and use at most \
                 {MAX_NAME} lower-case letters, digits and dashes"
            ),
        );
        for component in Component::ALL {
            self.check_component(component, &mut faults);
            self.check_flags(component, &mut faults);
        }
        faults.unless(
            self.replicas(Component::Metad) % 2 == 1,
            "spec.metad.replicas",
            "must be odd, such as 1, 3 or 5",
        );
        for zone in self.zones() {
            faults.unless(
                is_label_value(&zone) && !zone.starts_with("default_zone_"),
                "spec.metad.config.zone_list",
                format_args!(
                    "`{zone}` is not a zone; list values of the nodes' \
                     topology.kubernetes.io/zone label, with commas between them"
                ),
            );
        }
        faults.duration("spec.failoverPeriod", self.failover_period.as_ref());
        faults.duration(
            "spec.storaged.pendingGracePeriod",
            self.storaged.pending_grace_period.as_ref(),
        );
        faults.unless(
            self.storaged.max_concurrent_spaces.is_none_or(|bound| bound >= 1),
            "spec.storaged.maxConcurrentSpaces",
            "must be 1 or more",
        );
        self.check_addons(&mut faults);
        faults.0
    }

    fn check_component(&self, component: Component, faults: &mut Faults) {
        let field = format!("spec.{component}");
        let pods = self.pods(component);
        faults.unless(
            (1..=1000).contains(&self.replicas(component)),
            format_args!("{field}.replicas"),
            "must be from 1 to 1000; to stop all pods, set spec.suspend",
        );
        let last_segment = pods.image.rsplit('/').next().unwrap_or_default();
        faults.unless(
            !last_segment.is_empty() && (!last_segment.contains(':') || last_segment.contains('@')),
            format_args!("{field}.image"),
            "give the image without a tag, and put the tag in `version`",
        );
        if let Some(resources) = &pods.resources {
            faults.resources(&field, resources);
        }
        if let Some(Err(error)) =
            pods.affinity.as_ref().or(self.affinity.as_ref()).map(|a| a.typed())
        {
            let owner = if pods.affinity.is_some() { &field } else { "spec" };
            faults.unless(false, format_args!("{owner}.affinity"), error);
        }
        if let Some(claim) = &self.daemon(component).log_volume_claim {
            faults.claim(&format!("{field}.logVolumeClaim"), claim);
        }
        for (index, claim) in self.data_claims(component).iter().enumerate() {
            match component {
                Component::Metad => faults.claim(&format!("{field}.dataVolumeClaim"), claim),
                _ => faults.claim(&format!("{field}.dataVolumeClaims[{index}]"), claim),
            }
        }
    }

    fn check_flags(&self, component: Component, faults: &mut Faults) {
        for (flag, value) in &self.config(component).0 {
            let field = format!("spec.{component}.config.{}", flag.escape_debug());
            faults.unless(
                is_flag_name(flag),
                &field,
                "not a flag name; use letters, digits and underscores, without leading dashes",
            );
            faults.unless(
                !RESERVED_FLAGS.contains(&flag.as_str()),
                &field,
                "the operator sets this flag; remove it",
            );
            faults.unless(
                !value.contains(['\n', '\r', '\0']),
                &field,
                "a value cannot hold a line break; write it on one line (in YAML, `>-` folds lines)",
            );
            let range = match flag.as_str() {
                // The ports on either side of the Thrift port are used too.
                "port" => 2..=65_534,
                "ws_http_port" | "heartbeat_interval_secs" => 1..=65_535,
                _ => continue,
            };
            faults.unless(
                value.parse().is_ok_and(|number: u16| range.contains(&number)),
                &field,
                format_args!("must be a whole number from {} to {}", range.start(), range.end()),
            );
        }
        let apart = self.thrift_port(component).abs_diff(self.http_port(component));
        faults.unless(
            apart > u16::from(component != Component::Graphd),
            format_args!("spec.{component}.config.ws_http_port"),
            "collides with `port` or with the admin and raft ports beside it; choose another",
        );
    }

    fn check_addons(&self, faults: &mut Faults) {
        let workload = self.reference.as_ref().and_then(|reference| reference.name.as_deref());
        faults.unless(
            matches!(workload, None | Some("" | "statefulsets.apps")),
            "spec.reference.name",
            "only `statefulsets.apps` is supported, not OpenKruise; remove spec.reference",
        );
        if let Some(size) = self.log_rotate.as_ref().and_then(|rotation| rotation.size.as_deref()) {
            faults.unless(
                size.strip_suffix(['k', 'M', 'G']).unwrap_or(size).parse::<u32>().is_ok(),
                "spec.logRotate.size",
                "write a whole number, with k, M or G after it if you like",
            );
        }
        if let Some(dumps) = &self.coredump_preservation {
            match &dumps.volume_specs {
                Some(claim) => faults.claim("spec.coredumpPreservation.volumeSpecs", claim),
                None => {
                    faults.unless(false, "spec.coredumpPreservation.volumeSpecs", "is required")
                }
            }
            faults.unless(
                dumps
                    .max_time_kept
                    .as_ref()
                    .is_none_or(|kept| kept.get().is_some_and(|kept| kept.as_secs() >= 60)),
                "spec.coredumpPreservation.maxTimeKept",
                "must be a duration of at least 1m, such as 72h",
            );
        }
    }
}

fn is_service_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

fn is_label_value(value: &str) -> bool {
    value.len() <= 63
        && value.starts_with(|c: char| c.is_ascii_alphanumeric())
        && value.ends_with(|c: char| c.is_ascii_alphanumeric())
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_flag_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec_with(pointer: &str, key: &str, value: Value) -> NebulaClusterSpec {
        let component = json!({ "image": "registry:5000/nebula", "config": {} });
        let mut spec = json!({ "metad": component, "storaged": component, "graphd": component });
        spec.pointer_mut(pointer).unwrap()[key] = value;
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn each_fault_names_its_field() {
        let cases = [
            ("/metad", "replicas", json!(2), "spec.metad.replicas"),
            ("/graphd", "replicas", json!(-1), "spec.graphd.replicas"),
            ("/storaged", "replicas", json!(1001), "spec.storaged.replicas"),
            ("/graphd", "image", json!("vesoft/graphd:v3"), "spec.graphd.image"),
            ("/graphd/config", "--v", json!(1), "spec.graphd.config.--v"),
            ("/graphd/config", "v", json!("1\n--port=1"), "spec.graphd.config.v"),
            ("/metad/config", "local_ip", json!("x"), "spec.metad.config.local_ip"),
            ("/metad/config", "port", json!(65_535), "spec.metad.config.port"),
            ("/metad/config", "ws_http_port", json!(9560), "spec.metad.config.ws_http_port"),
            ("/metad/config", "zone_list", json!("a;b"), "spec.metad.config.zone_list"),
            ("/storaged", "pendingGracePeriod", json!("5"), "spec.storaged.pendingGracePeriod"),
            (
                "/graphd",
                "resources",
                json!({"limits": {"memory": "2GB"}}),
                "spec.graphd.resources.limits.memory",
            ),
            (
                "/metad",
                "dataVolumeClaim",
                json!({}),
                "spec.metad.dataVolumeClaim.resources.requests.storage",
            ),
            ("", "logRotate", json!({"size": "1M; reboot"}), "spec.logRotate.size"),
            (
                "",
                "reference",
                json!({"name": "statefulsets.apps.kruise.io"}),
                "spec.reference.name",
            ),
        ];
        for (pointer, key, value, field) in cases {
            let faults = spec_with(pointer, key, value).validate("nebula");
            assert_eq!(faults.iter().map(|fault| &fault.field).collect::<Vec<_>>(), [field]);
        }
    }

    #[test]
    fn a_name_must_suit_the_services_made_from_it() {
        let spec = spec_with("", "paused", json!(false));
        assert_eq!(spec.validate(&"n".repeat(MAX_NAME)), []);
        for name in ["1st", "a.b", &"n".repeat(MAX_NAME + 1)] {
            assert_eq!(spec.validate(name).len(), 1, "{name}");
        }
    }

    #[test]
    fn unquoted_flags_equal_quoted_ones() {
        let unquoted = spec_with("/graphd", "config", json!({"port": 3669, "a": true, "b": 0.8}));
        let quoted =
            spec_with("/graphd", "config", json!({"port": "3669", "a": "true", "b": "0.8"}));
        assert_eq!(unquoted, quoted);
        assert_eq!(unquoted.thrift_port(Component::Graphd), 3669);
    }

    #[test]
    fn zones_are_trimmed_and_listed_once() {
        let spec = spec_with("/metad/config", "zone_list", json!(" b, a ,b,"));
        assert_eq!(spec.zones(), ["b", "a"]);
    }
}
