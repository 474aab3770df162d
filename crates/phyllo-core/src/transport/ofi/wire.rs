//! What one send carries.

use bytemuck::{Pod, Zeroable};

use crate::transport::Tag;
use crate::{Error, Kind};

/// Kinds 0 and 1 are the virtual channels. This one has no body: it is a heartbeat, or returns credit.
pub const CONTROL: u32 = 2;
/// Says that the job has failed.
pub const FAILURE: u32 = 3;
const MAX_NOTICE: usize = 4000;

/// The body follows.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The world's, as a PE of another job may still call a port that this one now has. It comes first.
    pub token: u64,
    pub source: u32,
    pub kind: u32,
    /// The frame's place in its virtual channel. Providers may complete a short send before an earlier long one.
    pub sequence: u32,
    /// For each virtual channel, all the credit that the source has ever returned, modulo 2³².
    pub returned: [u32; 2],
    pub tag: [u8; Tag::BYTES],
}

pub const HEADER: usize = size_of::<Header>();
const _: () = assert!(HEADER.is_multiple_of(8));

pub fn corrupt(pe: u32) -> Error {
    Error::new(Kind::Communication, format!("PE {pe} sent a corrupt frame over libfabric")).blaming([pe])
}

/// A count, the PEs at fault, and the message.
pub fn encode_notice(failure: &Error) -> Vec<u8> {
    let pes = &failure.pes[..failure.pes.len().min(MAX_NOTICE / 8)];
    let count = (pes.len() as u32).to_ne_bytes();
    let mut notice = [&count, bytemuck::cast_slice(pes), failure.message.as_bytes()].concat();
    notice.truncate(MAX_NOTICE);
    notice
}

pub fn decode_notice(source: u32, notice: &[u8]) -> Error {
    let decode = || {
        let (count, rest) = notice.split_first_chunk()?;
        let (pes, message) = rest.split_at_checked(4 * u32::from_ne_bytes(*count) as usize)?;
        let pes = pes.chunks_exact(4).map(bytemuck::pod_read_unaligned::<u32>);
        Some(Error::new(Kind::Network, String::from_utf8_lossy(message)).blaming(pes))
    };
    decode().unwrap_or_else(|| corrupt(source))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn notices_round_trip(message in prop::collection::vec(any::<char>(), 0..80), pes: Vec<u32>) {
            let failure = Error::new(Kind::Network, String::from_iter(message)).blaming(pes);
            prop_assert_eq!(decode_notice(1, &encode_notice(&failure)), failure);
        }

        #[test]
        fn a_short_notice_is_corrupt(count in 3..u32::MAX, length in 0..16usize) {
            let notice = [count.to_ne_bytes(); 4].concat();
            prop_assert_eq!(decode_notice(1, &notice[..length]), corrupt(1));
        }
    }
}
