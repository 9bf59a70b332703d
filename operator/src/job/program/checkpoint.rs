//! Makes the checkpoints of every storaged, one space at a time.
//!
//! A storaged blocks writes until it is told otherwise, so someone must outlive whoever blocks it.
//! That is why a Job does this and not the operator: if the operator dies the Job goes on, and if
//! the Job dies the operator unblocks.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use nebula_crds::Component;
use nebula_meta_client::{
    Client, Failure, Gateway, Host, Routes, Tls, TlsSettings,
    proto::{
        CreateCheckpointRequest, Empty, JobState, MoveState, SetWritesBlockedRequest, Space,
        TextSearch, Topology,
    },
};
use tokio::{sync::Mutex, time::timeout};

use super::catalogue;
use crate::{
    job::task::{Checkpoint, TLS_FOLDER, TlsFiles},
    store::{Cause, Contents, Member, Problem, SpaceInfo},
    words::counted,
};

/// After this the checkpoint is given up, and writes go on.
const LONGEST_BLOCK: Duration = Duration::from_secs(10);
/// Each call has a connection, and a container may start with 1024 open files.
const CALLS_AT_ONCE: usize = 256;

pub(super) fn failed(cause: impl std::fmt::Display) -> Problem {
    Cause::CheckpointFailed.because(format_args!("the checkpoint failed: {cause}"))
}

/// Returns the draft of the manifest, and the longest time for which a space was blocked.
pub(super) async fn take(
    order: &Checkpoint,
    data_paths: &[PathBuf],
    writes_blocked: &Mutex<()>,
) -> Result<(Contents, Duration), Problem> {
    let client = connect(order)?;
    let before = client.get_topology(Empty {}).await.map_err(failed)?;
    let members = members(order, &before)?;
    let (taken_at, mut longest) = (Timestamp::now(), Duration::ZERO);
    for space in &before.spaces {
        let hosts: Vec<_> = hosts_of(&before, space).collect();
        let _until_unblocked = writes_blocked.lock().await;
        longest = longest.max(of_space(&client, &hosts, space.id, &order.backup).await?);
    }
    // The catalogue comes last, so that it has the schema of every row in the checkpoints.
    let data_path = data_paths.first().ok_or_else(|| failed("the Job has no volume"))?;
    catalogue::copy(&client, order, data_path).await?;
    let text_search = client.get_text_search(Empty {}).await.map_err(failed)?;
    if layout(&client.get_topology(Empty {}).await.map_err(failed)?) != layout(&before) {
        return Err(failed("hosts, spaces or jobs changed while it was being made"));
    }

    let describe = |space: &Space| SpaceInfo {
        id: space.id,
        name: space.name.clone(),
        partitions: space.partitions.len(),
        replica_factor: space.replica_factor,
    };
    let contents = Contents {
        name: order.backup.clone(),
        taken_at,
        spaces: before.spaces.iter().map(describe).collect(),
        nebula_version: before.version,
        spec: order.spec.clone(),
        warnings: order.warnings.iter().cloned().chain(warning_about(&text_search)).collect(),
        members,
    };
    Ok((contents, longest))
}

/// Returns for how long the space was blocked.
async fn of_space(
    client: &Client,
    hosts: &[Host],
    space: i32,
    name: &str,
) -> Result<Duration, Problem> {
    let checkpoint = async |host| {
        let request = CreateCheckpointRequest { host: Some(host), space, name: name.into() };
        client.create_checkpoint(request).await
    };
    let set_blocked = async |blocked| {
        let request =
            |host| SetWritesBlockedRequest { host: Some(host), spaces: vec![space], blocked };
        on_each(hosts, async |host| client.set_writes_blocked(request(host)).await).await
    };
    // Most of a checkpoint's time goes into writing the memtables to disk. A first one does that
    // while writes go on, which leaves little for the second.
    on_each(hosts, checkpoint).await?;

    let start = Instant::now();
    let taken = timeout(LONGEST_BLOCK, async {
        set_blocked(true).await?;
        on_each(hosts, checkpoint).await
    });
    let taken = taken.await;
    set_blocked(false).await?;
    taken.map_err(|_| failed(format_args!("a storaged took longer than {LONGEST_BLOCK:?}")))??;
    Ok(start.elapsed())
}

/// Calls every host, even if one fails.
async fn on_each(
    hosts: &[Host],
    call: impl AsyncFn(Host) -> Result<Empty, Failure>,
) -> Result<(), Problem> {
    let calls = stream::iter(hosts).map(async |host| {
        call(host.clone())
            .await
            .map(drop)
            .map_err(|failure| failed(format_args!("{host}: {failure}")))
    });
    calls.buffer_unordered(CALLS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

fn connect(order: &Checkpoint) -> Result<Client, Problem> {
    let daemons = order.metads.iter().chain(&order.storageds);
    let gateway = Arc::new(Gateway::default());
    gateway.route(Routes {
        metads: order.metads.iter().map(|metad| metad.host()).collect(),
        addresses: daemons.filter_map(|daemon| Some((daemon.name.clone(), daemon.ip?))).collect(),
        use_dns: false,
        tls: order.tls.as_ref().map(read_tls).transpose()?,
    });
    Ok(Client::in_process(gateway))
}

fn read_tls(files: &TlsFiles) -> Result<Tls, Problem> {
    let read = |name| {
        let path = Path::new(TLS_FOLDER).join(name);
        fs::read(&path).map_err(|error| Problem::on_volume(&path, error))
    };
    let settings = TlsSettings {
        ca_pem: if files.insecure_skip_verify { Vec::new() } else { read("ca.crt")? },
        client_pem: match files.has_client_certificate {
            true => Some((read("client.crt")?, read("client.key")?)),
            false => None,
        },
        server_name: files.server_name.clone(),
        insecure_skip_verify: files.insecure_skip_verify,
        all_ports: files.all_ports,
    };
    Tls::new(settings).map_err(failed)
}

fn hosts_of<'a>(topology: &'a Topology, space: &Space) -> impl Iterator<Item = Host> + use<'a> {
    let indexes: BTreeSet<_> = space.partitions.iter().flat_map(|it| it.hosts.clone()).collect();
    indexes.into_iter().filter_map(|index| topology.hosts.get(index as usize)?.host.clone())
}

/// The members of the backup, if the cluster is still as the operator saw it.
fn members(order: &Checkpoint, topology: &Topology) -> Result<Vec<Member>, Problem> {
    let has_work = |space: &Space| {
        let newest_moves = space.jobs.iter().find(|job| !job.moves.is_empty());
        space.jobs.iter().any(|job| job.state() == JobState::Queued)
            || newest_moves.is_some_and(|job| {
                job.state() == JobState::Running
                    && job.moves.iter().any(|one| one.state() == MoveState::Pending)
            })
    };
    if let Some(space) = topology.spaces.iter().find(|space| has_work(space)) {
        return Err(failed(format_args!("a job has begun in space `{}`", space.name)));
    }
    let expected: Vec<_> = order.storageds.iter().map(|daemon| daemon.host()).collect();
    let registered = topology.hosts.iter().filter(|host| host.zone.is_some());
    let holders: Vec<Vec<_>> =
        topology.spaces.iter().map(|it| hosts_of(topology, it).collect()).collect();
    let mut present = registered.filter_map(|it| it.host.as_ref()).chain(holders.iter().flatten());
    let spaces = topology.spaces.iter().map(|space| space.id);
    if !present.all(|host| expected.contains(host))
        || !spaces.clone().eq(order.spaces.iter().copied())
    {
        return Err(failed("hosts or spaces changed just before it began"));
    }

    let metad =
        order.metads.iter().filter(|metad| metad.ordinal == order.own_metad).map(|metad| Member {
            name: Member::name_of(Component::Metad, metad.ordinal),
            address: metad.host().to_string(),
            data_paths: 1,
            spaces: vec![0],
            ..Member::default()
        });
    let storageds = order.storageds.iter().zip(&expected).map(|(daemon, host)| {
        let entry = topology.hosts.iter().find(|it| it.host.as_ref() == Some(host) && !it.own_zone);
        let held = spaces.clone().zip(&holders).filter(|(_, holders)| holders.contains(host));
        Member {
            name: Member::name_of(Component::Storaged, daemon.ordinal),
            address: host.to_string(),
            zone: entry.and_then(|entry| entry.zone.clone()),
            data_paths: order.storaged_data_paths,
            spaces: held.map(|(id, _)| id).collect(),
            ..Member::default()
        }
    });
    Ok(metad.chain(storageds).collect())
}

/// All that must be the same in the catalogue as on the volumes. A job that is new could be in the
/// copy as a queued one, which the restored metad would then run.
fn layout(topology: &Topology) -> impl PartialEq {
    let address = |index: &u32| topology.hosts.get(*index as usize).and_then(|it| it.host.clone());
    let registered = topology
        .hosts
        .iter()
        .filter_map(|it| Some((it.host.as_ref()?.to_string(), it.zone.clone()?)));
    let spaces = topology.spaces.iter().map(|space| {
        let placement =
            space.partitions.iter().map(|it| it.hosts.iter().map(address).collect::<Vec<_>>());
        (space.id, placement.collect::<Vec<_>>(), space.jobs.first().map(|job| job.id))
    });
    (registered.collect::<BTreeSet<_>>(), spaces.collect::<Vec<_>>())
}

fn warning_about(ties: &TextSearch) -> Option<String> {
    let (indexes, spaces) = (ties.indexes.len(), ties.listener_spaces.len());
    (ties.signed_in || indexes + spaces > 0).then(|| {
        format!(
            "full-text search is not restored, because its data is in Elasticsearch ({}, \
             listeners in {}); set it up again in the new cluster",
            counted(indexes, "index"),
            counted(spaces, "space")
        )
    })
}
