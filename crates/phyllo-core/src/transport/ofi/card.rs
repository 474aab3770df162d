//! What each PE tells the others about its endpoint, and what they must agree on.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use phyllo_fabric::Endpoint;

use super::atomics;
use crate::{Error, Kind, Result, bail};

/// The provider's name and the endpoint's address follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    timeout_ms: u32,
    atomic_types: u16,
    sends_eagerly: u8,
    provider_length: u8,
}

/// What holds for the whole job: all must beat at one rate, and take one path for a type's atomics.
pub struct Terms<'a> {
    pub heartbeat_timeout: Duration,
    /// A bit for each element type that has every atomic.
    pub atomic_types: u16,
    /// By PE.
    pub addresses: Vec<&'a [u8]>,
}

pub fn describe(endpoint: &Endpoint, heartbeat_timeout: Duration) -> Vec<u8> {
    let provider = endpoint.offer().provider.as_bytes();
    let head = Head {
        timeout_ms: heartbeat_timeout.as_millis().clamp(1, u32::MAX.into()) as u32,
        atomic_types: atomics::complete_types(endpoint),
        sends_eagerly: endpoint.sends_eagerly().into(),
        provider_length: provider.len() as u8,
    };
    [bytemuck::bytes_of(&head), provider, endpoint.address()].concat()
}

fn parse(pe: usize, card: &[u8]) -> Result<(Head, &[u8], &[u8])> {
    let parts = card.split_at_checked(size_of::<Head>()).and_then(|(head, rest)| {
        let head: Head = bytemuck::pod_read_unaligned(head);
        rest.split_at_checked(head.provider_length.into()).map(|(provider, address)| (head, provider, address))
    });
    parts.ok_or_else(|| Error::new(Kind::Communication, format!("PE {pe} sent a corrupt address")).blaming([pe as u32]))
}

/// Takes every PE's card, and refuses endpoints that could not reach this PE's.
pub fn agree<'a>(own: u32, endpoint: &Endpoint, cards: &[&'a [u8]]) -> Result<Terms<'a>> {
    let provider = &endpoint.offer().provider;
    let (mut addresses, mut timeout_ms, mut atomic_types) = (Vec::new(), u32::MAX, u16::MAX);
    for (pe, card) in cards.iter().enumerate() {
        let (head, theirs, address) = parse(pe, card)?;
        if theirs != provider.as_bytes() {
            let theirs = String::from_utf8_lossy(theirs);
            bail!(
                Configuration,
                "PE {own} uses the provider \"{provider}\", but PE {pe} uses \"{theirs}\". \
                 Name one that every host has (--provider)."
            );
        }
        if head.sends_eagerly != u8::from(endpoint.sends_eagerly()) {
            bail!(
                Configuration,
                "PE {own} and PE {pe} differ in libfabric's eager limit, as when only one has version 1.17. \
                 Use one version on every host, or set FI_OFI_RXM_EAGER_LIMIT=16384 on all."
            );
        }
        (timeout_ms, atomic_types) = (timeout_ms.min(head.timeout_ms), atomic_types & head.atomic_types);
        addresses.push(address);
    }
    Ok(Terms { heartbeat_timeout: Duration::from_millis(timeout_ms.into()), atomic_types, addresses })
}
