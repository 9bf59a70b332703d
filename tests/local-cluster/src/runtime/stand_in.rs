//! Plays NebulaGraph's containers with the stand-in.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use nebula_stand_in::{Daemon, Role, StandIn, Tls, TlsScope};

use super::command_line::{Flags, effective_flags};
use super::known_flags::is_known;
use super::start_script::daemon_argv;
use super::{Container, HOME, Jobs, Process, Runtime, VolumeId, job, resolve};
use crate::lock;

const CLUSTER_LABEL: &str = "app.kubernetes.io/cluster";

#[derive(Default)]
pub(crate) struct StandInRuntime {
    /// One for each NebulaGraph cluster, by namespace and name.
    stand_ins: Mutex<HashMap<(String, String), StandIn>>,
    /// Once this is set, volumes have real folders, and Jobs can run.
    pub(crate) jobs: OnceLock<Jobs>,
}

impl StandInRuntime {
    pub(crate) fn stand_in(&self, namespace: &str, name: &str) -> StandIn {
        let mut stand_ins = lock(&self.stand_ins);
        // Seeds differ, so that clusters side by side do not get the same cluster id.
        let seed = stand_ins.len() as u64;
        let entry = stand_ins.entry((namespace.into(), name.into()));
        entry.or_insert_with(|| StandIn::new(seed)).clone()
    }

    fn launch(&self, container: &Container) -> Result<Box<dyn Process>> {
        if container.argv.first().is_some_and(|program| program == job::PROGRAM) {
            return self.jobs.get().context("call `run_jobs_with` first")?.start(container);
        }
        let (daemon, http_port, tls) = daemon_in(container)?;
        let cluster = container.pod_labels.get(CLUSTER_LABEL);
        let cluster =
            cluster.with_context(|| format!("the pod lacks the label {CLUSTER_LABEL}"))?;
        let stand_in = self.stand_in(&container.namespace, cluster);
        if let Some((jobs, paths)) = self.jobs.get().zip(daemon.flags.get("data_path")) {
            let paths = paths.split(',').map(|path| resolve(Path::new(HOME), path));
            stand_in.keep_files(
                &daemon,
                paths.filter_map(|it| jobs.folder_at(container, &it)).collect(),
            )?;
        }
        Ok(Box::new(match tls {
            Some(tls) => stand_in.launch_tls(daemon, container.ip.into(), http_port, tls)?,
            None => stand_in.launch(daemon, container.ip.into(), http_port)?,
        }))
    }
}

impl Runtime for StandInRuntime {
    fn start<'a>(&'a self, container: &'a Container) -> BoxFuture<'a, Result<Box<dyn Process>>> {
        ready(self.launch(container)).boxed()
    }

    fn volume_folder(&self, volume: &VolumeId) -> Option<PathBuf> {
        Some(self.jobs.get()?.folder_of(volume))
    }

    fn destroy_volume(&self, volume: &VolumeId) {
        let stand_ins: Vec<_> = lock(&self.stand_ins).values().cloned().collect();
        for stand_in in stand_ins {
            stand_in.with_model(|model| model.destroy_volume(&model_volume(volume)));
        }
        // It has no folder if it was never used.
        self.volume_folder(volume).map(std::fs::remove_dir_all);
    }
}

impl Process for nebula_stand_in::Process {
    fn exited(&mut self) -> BoxFuture<'_, i32> {
        nebula_stand_in::Process::exited(self).map(|()| 1).boxed()
    }

    /// A real daemon hands nothing over when it stops, so an orderly end is no different.
    fn terminate(self: Box<Self>) -> BoxFuture<'static, i32> {
        drop(self);
        ready(0).boxed()
    }
}

/// The daemon that the container would run, its HTTP port and its certificates.
fn daemon_in(container: &Container) -> Result<(Daemon, u16, Option<Tls>)> {
    let argv = daemon_argv(container)?;
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    let role = match program.as_str() {
        "/usr/local/nebula/bin/nebula-metad" => Role::Meta,
        "/usr/local/nebula/bin/nebula-storaged" => Role::Storage,
        "/usr/local/nebula/bin/nebula-graphd" => Role::Graph,
        _ => bail!("cannot run {program}: only the daemons in {HOME}/bin are simulated"),
    };
    let home = Path::new(HOME);
    ensure!(
        container.working_dir.as_deref().is_none_or(|folder| folder == home)
            && container.mount_over(&home.join("share/resources")).is_none(),
        "share/resources is not in the working directory"
    );

    let read_file = |path: &str| str::from_utf8(container.files.get(&resolve(home, path))?).ok();
    let mut flags = logging_defaults(container);
    flags.extend(effective_flags(arguments, |flag| is_known(role, flag), read_file)?);
    let data_paths = flags.get("data_path").into_iter().flat_map(|paths| paths.split(','));
    for path in data_paths {
        let mount = container.mount_over(&resolve(home, path));
        ensure!(mount.is_none_or(|mount| !mount.read_only), "{path} is read-only");
    }

    let volume_at = |path: &str| {
        container.mount_over(&resolve(home, path)).map(|mount| model_volume(&mount.volume))
    };
    let (daemon, http_port) = Daemon::from_flags(role, &flags, volume_at)?;
    let host = &daemon.addr.host;
    ensure!(names_the_pod(host, container), "--local_ip={host} does not resolve to this pod");
    let tls = TlsScope::of(&daemon).map(|scope| certificates(scope, &flags, read_file));
    Ok((daemon, http_port, tls.transpose()?))
}

fn certificates<'a>(
    scope: TlsScope,
    flags: &Flags,
    read_file: impl Fn(&str) -> Option<&'a str>,
) -> Result<Tls> {
    let path_in = |flag| flags.get(flag).filter(|path| !path.is_empty());
    let read = |flag| {
        let path = path_in(flag).with_context(|| format!("TLS needs --{flag}"))?;
        read_file(path).map(String::from).with_context(|| format!("--{flag}={path}: no such file"))
    };
    Ok(Tls {
        cert_pem: read("cert_path")?,
        key_pem: read("key_path")?,
        ca_pem: if path_in("ca_path").is_some() { read("ca_path")? } else { String::new() },
        // As in the community edition.
        require_client_cert: false,
        scope,
    })
}

/// glog takes the default of `--name` from the variable `GLOG_name`.
fn logging_defaults(container: &Container) -> Flags {
    let variables = container.env.iter();
    variables
        .filter_map(|(name, value)| Some((name.strip_prefix("GLOG_")?.into(), value.clone())))
        .collect()
}

/// Any cluster domain will do, since there is no DNS to hold it to.
fn names_the_pod(host: &str, container: &Container) -> bool {
    host == container.ip.to_string()
        || host.split(".svc.").next() == container.fqdn.split(".svc.").next()
}

fn model_volume(volume: &VolumeId) -> nebula_stand_in::VolumeId {
    nebula_stand_in::VolumeId::new(match volume {
        VolumeId::Persistent(name) => name.clone(),
        VolumeId::EmptyDir { pod_uid, name } => format!("{pod_uid}/{name}"),
    })
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn metad(switch: &str, files: &[&str]) -> Container {
        let command = format!(
            "{HOME}/bin/nebula-metad --local_ip=metad --log_dir=logs --data_path=data \
             --cert_path=crt --key_path=key --ca_path=ca {switch}"
        );
        Container {
            namespace: "graphs".into(),
            pod_name: "metad".into(),
            pod_labels: [(CLUSTER_LABEL.into(), "nebula".into())].into(),
            pod_annotations: [].into(),
            ip: Ipv4Addr::LOCALHOST,
            fqdn: "metad".into(),
            uid: 0,
            gid: 0,
            argv: command.split(' ').map(String::from).collect(),
            env: [].into(),
            working_dir: None,
            files: files.iter().map(|&name| (Path::new(HOME).join(name), name.into())).collect(),
            mounts: Vec::new(),
        }
    }

    #[test]
    fn certificates_come_from_the_pods_files_only_under_tls() {
        let tls_of = |switch, files| daemon_in(&metad(switch, files)).map(|(_, _, tls)| tls);

        let tls = tls_of("--enable_meta_ssl", &["crt", "key", "ca"]).unwrap().unwrap();

        assert_eq!([tls.cert_pem, tls.key_pem, tls.ca_pem], ["crt", "key", "ca"]);
        assert_eq!(tls.scope, TlsScope::Meta);
        assert_eq!(tls_of("--enable_ssl=false", &[]).unwrap(), None);
        let error = tls_of("--enable_ssl", &["crt", "key"]).unwrap_err();
        assert_eq!(error.to_string(), "--ca_path=ca: no such file");
    }
}
