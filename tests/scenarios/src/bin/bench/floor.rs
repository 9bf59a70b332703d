//! The least that polling can cost: one cheap call to each metad, and nothing done with the answer.

use std::{
    io::{Read, Write},
    net::{IpAddr, TcpStream},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nebula_crds::Component::Metad;
use nebula_scenarios::Cluster;

use crate::process;

/// The operator's, for a settled cluster.
const INTERVAL: Duration = Duration::from_secs(25);
/// A framed call of `listSpaces`, with sequence number 1 and an empty request.
const CALL: &[u8] = b"\0\0\0\x1b\x80\x01\0\x01\0\0\0\x0alistSpaces\0\0\0\x01\x0c\0\x01\0\0";

/// Open connections to the metads of each cluster.
pub(crate) struct Floor(Vec<Vec<TcpStream>>);

impl Floor {
    pub(crate) async fn connect(clusters: &[Cluster]) -> Result<Self> {
        let mut all = Vec::new();
        for cluster in clusters {
            let mut metads = Vec::new();
            for pod in cluster.pods(Metad).await?.into_values() {
                let ip = pod.status.and_then(|status| status.pod_ip).context("no address")?;
                metads.push(TcpStream::connect((ip.parse::<IpAddr>()?, 9559))?);
            }
            all.push(metads);
        }
        Ok(Self(all))
    }

    /// Blocks for `length`, and returns the share of a core that this thread took meanwhile.
    pub(crate) fn poll(self, length: Duration) -> Result<f64> {
        let (began, cpu_before) = (Instant::now(), process::own_thread_seconds()?);
        let pause = INTERVAL / u32::try_from(self.0.len())?;
        for (turn, metads) in (1..).zip(self.0.iter().cycle()) {
            for mut metad in metads {
                metad.write_all(CALL)?;
                let mut size = [0; 4];
                metad.read_exact(&mut size)?;
                metad.read_exact(&mut vec![0; u32::from_be_bytes(size) as usize])?;
            }
            sleep((pause * turn).saturating_sub(began.elapsed()));
            if began.elapsed() >= length {
                break;
            }
        }
        Ok((process::own_thread_seconds()? - cpu_before) / began.elapsed().as_secs_f64())
    }
}
