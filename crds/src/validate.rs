//! What a spec must satisfy beyond its schema.

use crate::{
    Component, GoDuration, NebulaClusterSpec, Resources, StorageClaim, format_bytes, parse_quantity,
};

/// A pod's revision label is `<name>-storaged-<ten characters>`, and holds 63.
pub(crate) const MAX_NAME: usize = 43;

/// A ConfigMap holds 1 MiB, and has a copy of the flags for each revision that is in use.
const MAX_CONFIG_BYTES: usize = 128 << 10;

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

/// The values of fields that Kubernetes takes from a fixed list. `""` is how charts write "not set".
pub(crate) const SERVICE_TYPES: &[&str] = &["", "ClusterIP", "NodePort", "LoadBalancer"];
pub(crate) const PULL_POLICIES: &[&str] = &["", "Always", "IfNotPresent", "Never"];
pub(crate) const DNS_POLICIES: &[&str] =
    &["", "ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"];
pub(crate) const SPREAD_POLICIES: &[&str] = &["DoNotSchedule", "ScheduleAnyway"];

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
pub(crate) struct Faults(Vec<Invalid>);

impl Faults {
    pub(crate) fn unless(&mut self, valid: bool, field: impl ToString, problem: impl ToString) {
        if !valid {
            self.0.push(Invalid { field: field.to_string(), problem: problem.to_string() });
        }
    }

    fn duration(&mut self, field: &str, value: Option<&GoDuration>) {
        let valid = value.is_none_or(|value| value.get().is_some());
        self.unless(valid, field, "not a duration; write one such as 90s, 5m or 1h30m");
    }

    pub(crate) fn one_of(
        &mut self,
        field: impl ToString,
        value: Option<&String>,
        allowed: &[&str],
    ) {
        if let Some(value) = value.filter(|value| !allowed.contains(&value.as_str())) {
            let named: Vec<_> = allowed.iter().copied().filter(|name| !name.is_empty()).collect();
            let problem = format!("`{}` is not one of {}", value.escape_debug(), named.join(", "));
            self.unless(false, field, problem);
        }
    }

    fn resources(&mut self, field: &str, resources: Option<&Resources>) {
        let Some(resources) = resources else { return };
        for (side, amounts) in [("requests", &resources.requests), ("limits", &resources.limits)] {
            for (name, amount) in amounts {
                self.unless(
                    parse_quantity(&amount.0).is_some(),
                    format_args!("{field}.{side}.{name}"),
                    format_args!("`{}` is not a quantity; write one such as 500m or 2Gi", amount.0),
                );
            }
        }
        // `storage` is accepted for compatibility, and never reaches a container.
        for (name, request) in resources.requests.iter().filter(|(name, _)| *name != "storage") {
            let Some(limit) = resources.limits.get(name) else { continue };
            let amounts = parse_quantity(&request.0).zip(parse_quantity(&limit.0));
            self.unless(
                amounts.is_none_or(|(request, limit)| request <= limit),
                format_args!("{field}.requests.{name}"),
                format_args!(
                    "{} is above the limit of {}; lower the request or raise the limit",
                    request.0, limit.0
                ),
            );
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
        faults.one_of("spec.imagePullPolicy", self.image_pull_policy.as_ref(), PULL_POLICIES);
        let service = self.graphd.daemon.service.as_ref();
        let service_type = service.and_then(|service| service.kind.as_ref());
        faults.one_of("spec.graphd.service.type", service_type, SERVICE_TYPES);
        self.check_tls_flags(&mut faults);
        self.check_addons(&mut faults);
        self.check_users(&mut faults);
        self.check_spaces(&mut faults);
        faults.0
    }

    /// A daemon's own flags decide whether it dials the others with TLS, and a port speaks either
    /// TLS or plain text. `enable_ssl` covers metad's port too, so it implies `enable_meta_ssl`.
    fn check_tls_flags(&self, faults: &mut Faults) {
        for flag in ["enable_ssl", "enable_meta_ssl"] {
            let is_on = |component: &Component| {
                self.config(*component).is_on(flag) || self.config(*component).is_on("enable_ssl")
            };
            let (with, without): (Vec<_>, Vec<_>) = Component::ALL.into_iter().partition(is_on);
            if let (Some(with), Some(without)) = (with.first(), without.first()) {
                return faults.unless(
                    false,
                    format_args!("spec.{without}.config.{flag}"),
                    format_args!(
                        "it is on for {with} but not for {without}, so they could not talk; \
                         set it on metad, storaged and graphd, or on none"
                    ),
                );
            }
        }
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
        faults.resources(&format!("{field}.resources"), pods.resources.as_ref());
        faults.one_of(format_args!("{field}.dnsPolicy"), pods.dns_policy.as_ref(), DNS_POLICIES);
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
        let flags = self.config(component).0.iter();
        let bytes: usize =
            flags.map(|(flag, value)| "--=\n".len() + flag.len() + value.len()).sum();
        if bytes > MAX_CONFIG_BYTES {
            let (size, limit) = (format_bytes(bytes as u64), format_bytes(MAX_CONFIG_BYTES as u64));
            let problem = format!("the flags take {size}, over the limit of {limit}; remove some");
            return faults.unless(false, format_args!("spec.{component}.config"), problem);
        }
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
        for (field, resources) in [
            ("exporter.resources", self.exporter.as_ref().map(|it| &it.pods.resources)),
            ("console.resources", self.console.as_ref().map(|it| &it.resources)),
            ("helperResources", Some(&self.helper_resources)),
            (
                "agent.resources",
                self.agent
                    .as_ref()
                    .filter(|_| self.enable_br == Some(true))
                    .map(|it| &it.resources),
            ),
        ] {
            faults.resources(&format!("spec.{field}"), resources.and_then(Option::as_ref));
        }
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
            ("/graphd/config", "udf_path", json!("x".repeat(400_000)), "spec.graphd.config"),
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
            (
                "/storaged",
                "resources",
                json!({"requests": {"memory": "2Gi"}, "limits": {"memory": "2G"}}),
                "spec.storaged.resources.requests.memory",
            ),
            (
                "",
                "helperResources",
                json!({"requests": {"cpu": 1}, "limits": {"cpu": "500m"}}),
                "spec.helperResources.requests.cpu",
            ),
            ("/graphd", "service", json!({"type": "Loadbalancer"}), "spec.graphd.service.type"),
            ("", "imagePullPolicy", json!("always"), "spec.imagePullPolicy"),
            ("/metad", "dnsPolicy", json!("Cluster"), "spec.metad.dnsPolicy"),
            ("/metad/config", "enable_ssl", json!(true), "spec.storaged.config.enable_ssl"),
            ("/graphd/config", "enable_meta_ssl", json!(1), "spec.metad.config.enable_meta_ssl"),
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
    fn tls_for_queries_alone_and_a_request_at_its_limit_are_valid() {
        let at_limit = json!({"requests": {"memory": "1024Mi"}, "limits": {"memory": "1Gi"}});
        assert_eq!(spec_with("/graphd", "resources", at_limit).validate("nebula"), []);
        assert_eq!(spec_with("/graphd/config", "enable_graph_ssl", json!(true)).validate("n"), []);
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
