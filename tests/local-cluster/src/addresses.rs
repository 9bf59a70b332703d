//! One cluster's own share of the loopback addresses.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};

use crate::lock;

const SECOND_OCTETS: Range<u8> = 128..255;
/// `127.n.0.*` is for the control plane.
const FIRST_POD: u16 = 0x0101;
/// Addresses come back into use as on a real network, but never straight away.
const RESTING_ADDRESSES: usize = 16;

/// The block `127.n.0.0/16`, which no other local cluster on this machine uses meanwhile.
///
/// Pods with networks of their own cannot be on loopback, and take `10.n.0.0/16` instead.
pub(crate) struct AddressBlock {
    pod_first_octet: u8,
    second_octet: u8,
    pool: Mutex<Pool>,
    _reservation: UnixDatagram,
}

struct Pool {
    unused: Range<u16>,
    released: VecDeque<Ipv4Addr>,
}

impl AddressBlock {
    pub(crate) fn reserve() -> Result<Arc<Self>> {
        Self::reserve_with_pods_in(127)
    }

    pub(crate) fn reserve_bridged() -> Result<Arc<Self>> {
        Self::reserve_with_pods_in(10)
    }

    fn reserve_with_pods_in(pod_first_octet: u8) -> Result<Arc<Self>> {
        let mut candidates: Vec<u8> = SECOND_OCTETS.collect();
        fastrand::shuffle(&mut candidates);
        for second_octet in candidates {
            // An abstract socket name has one holder among all users, and dies with its process.
            let name = format!("nebula-local-cluster/127.{second_octet}");
            match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?) {
                Ok(reservation) => {
                    let pool = Pool { unused: FIRST_POD..u16::MAX, released: VecDeque::new() };
                    let pool = Mutex::new(pool);
                    return Ok(Arc::new(Self {
                        pod_first_octet,
                        second_octet,
                        pool,
                        _reservation: reservation,
                    }));
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(error) => return Err(error).context("cannot reserve loopback addresses"),
            }
        }
        bail!("{} local clusters are running already; stop some", SECOND_OCTETS.len())
    }

    pub(crate) fn control_plane(&self) -> Ipv4Addr {
        Ipv4Addr::new(127, self.second_octet, 0, 1)
    }

    /// This process's own address among the pods.
    pub(crate) fn gateway(&self) -> Ipv4Addr {
        Ipv4Addr::new(self.pod_first_octet, self.second_octet, 0, 1)
    }

    pub(crate) fn lease(self: &Arc<Self>) -> Result<PodAddress> {
        let mut pool = lock(&self.pool);
        let ip = if pool.released.len() > RESTING_ADDRESSES {
            pool.released.pop_front()
        } else {
            let mut unused = pool.unused.by_ref().map(u16::to_be_bytes);
            let host = unused.find(|[_, low]| !matches!(low, 0 | 255));
            host.map(|[high, low]| {
                Ipv4Addr::new(self.pod_first_octet, self.second_octet, high, low)
            })
        };
        Ok(PodAddress { ip: ip.context("no pod address is left")?, block: Arc::clone(self) })
    }
}

/// A pod's address, which returns to its block when dropped.
pub(crate) struct PodAddress {
    pub(crate) ip: Ipv4Addr,
    block: Arc<AddressBlock>,
}

impl Drop for PodAddress {
    fn drop(&mut self) {
        lock(&self.block.pool).released.push_back(self.ip);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_reused_only_after_a_rest() {
        let block = AddressBlock::reserve().unwrap();
        let held = block.lease().unwrap();

        let brief: Vec<_> = (0..40).map(|_| block.lease().unwrap().ip).collect();

        assert!(!brief.contains(&held.ip));
        assert_eq!(brief[1..].iter().position(|ip| *ip == brief[0]), Some(RESTING_ADDRESSES));
    }
}
