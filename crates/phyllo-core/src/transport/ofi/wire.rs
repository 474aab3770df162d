//! The format of one send: a header and a body.

use bytemuck::{Pod, Zeroable};

use crate::transport::frame::{MAX_BODY, VirtualChannel};
use crate::{Error, Kind};

// The kinds of frame.
pub const NATIVE: u32 = VirtualChannel::Native as u32;
pub const MESSAGES: u32 = VirtualChannel::Messages as u32;
/// Has no body: it is a heartbeat, or returns credit.
pub const CONTROL: u32 = 2;
/// Its body is a notice that the job has failed.
pub const FAILURE: u32 = 3;

const MAX_NOTICE: usize = 4000;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The job's token, which keeps out a PE of another job that calls a reused port. It must be the first field.
    pub token: u64,
    pub source: u32,
    pub kind: u32,
    /// The frame's place in its virtual channel. Providers may complete a short send before an earlier long one.
    pub sequence: u32,
    /// For each virtual channel, all the credit that the source has ever returned, modulo 2³².
    pub returned: [u32; 2],
    pub tag: [u32; 3],
}

pub const HEADER: usize = size_of::<Header>();
const _: () = assert!(HEADER.is_multiple_of(8));
/// The longest send.
pub const FRAME_BYTES: usize = HEADER + MAX_BODY;

/// A send's header and body. None for one that is not of the job with this token.
pub fn split(bytes: &[u8], token: u64) -> Option<(Header, &[u8])> {
    let (header, body) = bytes.split_at_checked(HEADER)?;
    Some((bytemuck::pod_read_unaligned::<Header>(header), body)).filter(|(header, _)| header.token == token)
}

pub fn corrupt(pe: u32) -> Error {
    Error::new(Kind::Communication, format!("PE {pe} sent a corrupt frame over libfabric")).blaming([pe])
}

/// A failure notice is the number of PEs at fault, those PEs, and the message.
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
        fn a_fuzzed_notice_is_decoded_or_corrupt(
            count in prop_oneof![0..30u32, any::<u32>()], rest in prop::collection::vec(any::<u8>(), 0..100)
        ) {
            let failure = decode_notice(1, &[&count.to_ne_bytes(), &rest[..]].concat());
            if count as usize <= rest.len() / 4 {
                prop_assert_eq!((failure.kind, failure.pes.len()), (Kind::Network, count as usize));
            } else {
                prop_assert_eq!(failure, corrupt(1));
            }
        }

        #[test]
        fn a_short_notice_is_corrupt(count in 3..u32::MAX, length in 0..16usize) {
            let notice = [count.to_ne_bytes(); 4].concat();
            prop_assert_eq!(decode_notice(1, &notice[..length]), corrupt(1));
        }
    }
}
