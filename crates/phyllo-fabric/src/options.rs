//! What the caller asks of an endpoint.

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub provider: Option<String>,
    pub domain: Option<String>,
    pub interface: Option<String>,
    /// How many endpoints the job has.
    pub peers: usize,
    /// The bytes of the longest send. Where the provider allows, sends up to this size use the eager protocol.
    pub longest_send: usize,
    /// Whether all endpoints are on this host. If so, and no device is named, the job stays on loopback.
    pub one_host: bool,
    /// The same in all of a job's processes, and different between jobs.
    pub job: u128,
}

impl Options {
    /// Whether the user has named the device or the network interface.
    pub(crate) fn names_device(&self) -> bool {
        self.domain.is_some() || self.interface.is_some()
    }
}
