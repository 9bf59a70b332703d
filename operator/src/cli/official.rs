//! The official operator's flags that no longer apply. A Deployment that has them still starts.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

struct Group {
    why: &'static str,
    /// These take a value only after `=`, as Go's boolean flags do.
    switches: &'static [&'static str],
    options: &'static [&'static str],
}

const GROUPS: [Group; 6] = [
    Group {
        why: "each cluster has its own task and timer",
        switches: &[],
        options: &["sync-period", "concurrent-nebulacluster-syncs"],
    },
    Group {
        why: "backups and restores are not supported",
        switches: &[],
        options: &[
            "concurrent-nebulabackup-syncs",
            "concurrent-nebulacronbackup-syncs",
            "concurrent-nebularestore-syncs",
        ],
    },
    Group { why: "OpenKruise is not supported", switches: &["enable-kruise-scheme"], options: &[] },
    Group {
        why: "there is no Go profiler",
        switches: &["enable-pprof"],
        options: &["profiling-bind-address"],
    },
    Group {
        why: "there is no webhook",
        switches: &["enable-admission-webhook", "use-cert-generator"],
        options: &[
            "certificate-validity",
            "secret-name",
            "secret-namespace",
            "webhook-bind-address",
            "webhook-cert-dir",
            "webhook-names",
            "webhook-namespace",
            "webhook-secure-port",
            "webhook-server-name",
            "webhook-tls-cert-file-name",
            "webhook-tls-min-version",
            "webhook-tls-private-key-file-name",
        ],
    },
    Group {
        why: "the log goes to standard error; see --v and --log-format",
        switches: &[
            "add-dir-header",
            "add_dir_header",
            "alsologtostderr",
            "logtostderr",
            "one-output",
            "one_output",
            "skip-headers",
            "skip_headers",
            "skip-log-headers",
            "skip_log_headers",
        ],
        options: &[
            "log-backtrace-at",
            "log_backtrace_at",
            "log-dir",
            "log_dir",
            "log-file",
            "log_file",
            "log-file-max-size",
            "log_file_max_size",
            "log-flush-frequency",
            "stderrthreshold",
            "vmodule",
        ],
    },
];

const CERTIFICATE_VARIABLES: [&str; 3] = ["CA_CERT_PATH", "CLIENT_CERT_PATH", "CLIENT_KEY_PATH"];

/// The flags that were given, each with why it does nothing.
pub(super) struct Ignored(Vec<(&'static str, &'static str)>);

impl Ignored {
    /// Values are left out: they may be paths to keys.
    pub(super) fn log(&self) {
        for (flag, why) in &self.0 {
            tracing::info!("--{flag} is ignored: {why}");
        }
        for variable in CERTIFICATE_VARIABLES {
            if std::env::var_os(variable).is_some_and(|path| !path.is_empty()) {
                tracing::info!("{variable} is ignored: certificates come from spec.sslCerts");
            }
        }
    }
}

impl Args for Ignored {
    fn augment_args(command: Command) -> Command {
        let hidden = |name: &&'static str| Arg::new(name).long(name).hide(true);
        GROUPS.iter().fold(command, |command, group| {
            let switches = group.switches.iter().map(hidden);
            command
                .args(switches.map(|switch| switch.num_args(0..=1).require_equals(true)))
                .args(group.options.iter().map(hidden))
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Ignored {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let all = GROUPS.iter().flat_map(|group| {
            group.switches.iter().chain(group.options).map(|flag| (*flag, group.why))
        });
        Ok(Self(all.filter(|(flag, _)| matches.contains_id(flag)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
