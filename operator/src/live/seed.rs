//! Starts, reads and deletes the two Jobs that copy the catalogue to a new metad's volume.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Pod;
use nebula_crds::{Component::Metad, JobSettings};
use serde_json::json;

use super::{Session, execute::Done};
use crate::{
    desired::{Desired, RunAs, flags},
    facts::{SeedJob, SeedJobs},
    job::{Blueprint, DataMounts, JobState, Jobs, Phase, PodSecurity, Runner, Work},
    kind::Kind,
    pass::Failure,
    plan::ClaimRef,
    render::{self, Live},
};

const SENDER: &str = "seed-send";
const RECEIVER: &str = "seed-receive";

impl Session {
    fn jobs<'a>(
        &'a self,
        desired: &'a Desired,
        image: &'a str,
        settings: &'a JobSettings,
    ) -> Jobs<'a> {
        let runner = Runner {
            image,
            pull_policy: None,
            namespace: &desired.names.namespace,
            owner: (&desired.names.cluster, &desired.uid),
            owner_reference: render::owners(desired).get(0).cloned(),
            settings,
            location: Default::default(),
        };
        Jobs { api: &self.shared.api, runner }
    }

    pub(super) async fn seed_jobs(&self, desired: &Desired) -> Result<SeedJobs, String> {
        let read = self.jobs(desired, "", &JobSettings::default()).read().await;
        let mut jobs = read.map_err(|error| error.to_string())?;
        let mut state = |step| jobs.remove(step).map(seed_job);
        Ok(SeedJobs { sender: state(SENDER), receiver: state(RECEIVER) })
    }

    pub(super) async fn delete_seed_jobs(&self, desired: &Desired) -> Done {
        for step in [RECEIVER, SENDER] {
            self.jobs(desired, "", &JobSettings::default()).delete(step).await?;
        }
        Ok(())
    }

    /// Starts the sender, or with the sender's address the receiver. Both run as the first metad's
    /// user, so the new one can read what it is given.
    pub(super) async fn start_seed_job(
        &self,
        desired: &Desired,
        claim: &ClaimRef,
        sender: Option<IpAddr>,
    ) -> Done {
        let (api, source) = (&self.shared.api, desired.names.pod(Metad, 0));
        let pod: Pod = api.get(&self.path(&(Kind::Pod, source.clone()))).await?.parse()?;
        let pod = pod.spec.unwrap_or_default();
        let usual = flags::data_path(&desired.spec, Metad).unwrap_or_default();
        let mounts = DataMounts::of(&pod, Metad, &usual).map_err(|path| {
            Failure::Refused(format!("metad keeps `{path}` outside its data volume claim"))
        })?;
        let security = PodSecurity::like_daemon(&pod, Metad);
        let (port, secret) = (desired.spec.thrift_port(Metad), claim.identity.uid.clone());
        let job = match sender {
            None => {
                let mut job =
                    Blueprint::new(SENDER, Work::SendCatalogue { port, secret }, security);
                job.pod = json!({ "tolerations": pod.tolerations, "imagePullSecrets": pod.image_pull_secrets });
                job.place_beside(&source);
                Blueprint { data: Some((mounts, source)), ..job }
            }
            Some(ip) => {
                let work = Work::ReceiveCatalogue { from: (ip, port).into(), secret };
                let mut job = Blueprint::new(RECEIVER, work, security);
                job.place_like(&render::template(
                    desired,
                    Metad,
                    &Live::new(desired, Metad, RunAs::Fixed),
                ));
                Blueprint { data: Some((mounts, desired.names.pod(Metad, claim.ordinal))), ..job }
            }
        };
        let own_address = json!({ "name": "POD_IP", "valueFrom": { "fieldRef": { "fieldPath": "status.podIP" } } });
        let settings = serde_json::from_value(json!({ "env": [own_address] })).unwrap_or_default();
        let image = self.shared.job_image.image(api).await?;
        Ok(self.jobs(desired, &image, &settings).create(job).await?)
    }
}

fn seed_job(job: JobState) -> SeedJob {
    match job.phase {
        _ if job.terminating => SeedJob::BeingDeleted,
        Phase::Starting(obstacle) => SeedJob::Starting(obstacle),
        Phase::Running(..) => job.ip.map_or(SeedJob::Starting(None), SeedJob::Running),
        Phase::Silent => SeedJob::Starting(Some("its node does not answer".into())),
        Phase::Succeeded(_) => SeedJob::Done,
        Phase::Failed(problem) => SeedJob::Failed(problem.message),
    }
}
