//! Opens this PE's endpoint, whose address the PEs then exchange.

use std::sync::Arc;
use std::time::Duration;

use phyllo_fabric::{Endpoint, Options};

use super::address;
use super::registration::local_error;
use super::wire::FRAME_BYTES;
use crate::Result;
use crate::memory::host::Host;

pub struct FabricSettings {
    pub provider: Option<String>,
    pub domain: Option<String>,
    pub interface: Option<String>,
    pub heartbeat_timeout: Duration,
}

/// An endpoint that knows no peer yet. `Fabric::connect` takes it.
pub struct LocalEndpoint {
    pub(super) endpoint: Endpoint,
    pub(super) host: Arc<Host>,
    /// What every other PE needs to reach it.
    pub address: Vec<u8>,
}

impl LocalEndpoint {
    pub fn open(host: Arc<Host>, settings: &FabricSettings) -> Result<LocalEndpoint> {
        let options = Options {
            provider: settings.provider.clone(),
            domain: settings.domain.clone(),
            interface: settings.interface.clone(),
            peers: host.size(),
            longest_send: FRAME_BYTES,
            one_host: host.local_peers().len() == host.size(),
            job: u128::from(host.token) << 64 | u128::from(host.token),
        };
        let endpoint = Endpoint::open(&options).map_err(|error| local_error(host.pe, error))?;
        let address = address::encode(&endpoint, settings.heartbeat_timeout);
        Ok(LocalEndpoint { endpoint, host, address })
    }

    pub fn provider(&self) -> &str {
        &self.endpoint.provider().name
    }
}
