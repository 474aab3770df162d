//! Reading one sender's ring, for a caller that knows which frame it wants.

use super::{Shm, ring};
use crate::Result;
use crate::transport::{Tag, VirtualChannel};

impl Shm {
    /// Offers the next frame of the native channel from `source`, and consumes it if `take` returns true.
    /// False if there is no such ring yet.
    #[inline]
    pub fn offer_next(&self, source: u32, take: impl FnOnce(Tag, &[u8]) -> bool) -> Result<bool> {
        let Some(from) = self.incoming.iter().find(|from| from.pe == source) else { return Ok(false) };
        let ring = ring(self.host.own(), from.rank, VirtualChannel::Native, self.ring_bytes)?;
        ring.pop(|tag, body| Ok(take(tag, body))).map(|_| true)
    }
}
