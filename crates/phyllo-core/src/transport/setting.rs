//! The user's choice of transport.

use crate::memory::host::PeerInfo;
use crate::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransportSetting {
    /// Shared memory within a host, and libfabric between hosts.
    Auto,
    Shm,
    Fabric,
}

impl TransportSetting {
    /// Refuses a job whose PEs chose differently, or that cannot use this choice. Each published its own as `setting`.
    pub fn check(self, infos: &[PeerInfo]) -> Result<()> {
        if let Some(other) = infos.iter().position(|info| info.setting != infos[0].setting) {
            bail!(Configuration, "PE 0 and PE {other} were given different transport settings");
        }
        if let (TransportSetting::Shm, Some(other)) = (self, infos.iter().position(|info| info.host != infos[0].host)) {
            bail!(
                Configuration,
                "the transport is \"shm\", but PE 0 and PE {other} cannot map each other's memory. Use \"auto\"."
            );
        }
        Ok(())
    }
}
