//! The endpoint address that each PE publishes, with the settings on which all must agree.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use phyllo_fabric::Endpoint;

use super::atomics;
use crate::{Error, Kind, Result, bail};

/// The provider's name and then libfabric's own address follow this.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Prefix {
    heartbeat_timeout_ms: u32,
    atomic_types: u16,
    sends_eagerly: u8,
    provider_length: u8,
}

/// The job's addresses, and the settings that hold for all its PEs.
pub struct AddressTable<'a> {
    /// libfabric's own, by PE.
    pub addresses: Vec<&'a [u8]>,
    /// The shortest that any PE asked for, since all must send heartbeats at one rate.
    pub heartbeat_timeout: Duration,
    /// A bit for each element type for which every PE's provider has every atomic.
    pub atomic_types: u16,
}

pub fn encode(endpoint: &Endpoint, heartbeat_timeout: Duration) -> Vec<u8> {
    let provider = endpoint.provider().name.as_bytes();
    let prefix = Prefix {
        heartbeat_timeout_ms: heartbeat_timeout.as_millis().min(u32::MAX.into()) as u32,
        atomic_types: atomics::complete_types(endpoint),
        sends_eagerly: endpoint.sends_eagerly().into(),
        provider_length: provider.len() as u8,
    };
    [bytemuck::bytes_of(&prefix), provider, endpoint.address()].concat()
}

/// The prefix, the provider's name and libfabric's address.
fn decode(pe: u32, encoded: &[u8]) -> Result<(Prefix, &[u8], &[u8])> {
    let parts = encoded.split_at_checked(size_of::<Prefix>()).and_then(|(prefix, rest)| {
        let prefix: Prefix = bytemuck::pod_read_unaligned(prefix);
        rest.split_at_checked(prefix.provider_length.into()).map(|(provider, address)| (prefix, provider, address))
    });
    parts.ok_or_else(|| Error::new(Kind::Communication, format!("PE {pe} sent a corrupt address")).blaming([pe]))
}

/// Takes every PE's encoded address, and refuses an endpoint that could not reach the one of PE `own`.
pub fn decode_all(own: u32, encoded: &[Vec<u8>]) -> Result<AddressTable<'_>> {
    let (own_prefix, own_provider, _) = decode(own, &encoded[own as usize])?;
    let (mut addresses, mut timeout_ms, mut atomic_types) = (Vec::new(), u32::MAX, u16::MAX);
    for (pe, encoded) in (0..).zip(encoded) {
        let (prefix, provider, address) = decode(pe, encoded)?;
        if provider != own_provider {
            let [ours, theirs] = [own_provider, provider].map(String::from_utf8_lossy);
            bail!(
                Configuration,
                "PE {own} uses the provider \"{ours}\", but PE {pe} uses \"{theirs}\". \
                 Name one that every host has (--provider)."
            );
        }
        if prefix.sends_eagerly != own_prefix.sends_eagerly {
            bail!(
                Configuration,
                "PE {own} and PE {pe} differ in libfabric's eager limit, as when only one has version 1.17. \
                 Use one version on every host, or set FI_OFI_RXM_EAGER_LIMIT=16384 on all."
            );
        }
        (timeout_ms, atomic_types) = (timeout_ms.min(prefix.heartbeat_timeout_ms), atomic_types & prefix.atomic_types);
        addresses.push(address);
    }
    Ok(AddressTable { addresses, heartbeat_timeout: Duration::from_millis(timeout_ms.max(1).into()), atomic_types })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// A well-formed address, with one byte changed and its end cut off.
    fn damaged() -> impl Strategy<Value = Vec<u8>> {
        (prop_oneof![Just(0), any::<u32>()], any::<u16>(), 0..60usize, any::<u8>(), 0..200usize).prop_map(
            |(heartbeat_timeout_ms, atomic_types, place, byte, length)| {
                let prefix = Prefix { heartbeat_timeout_ms, atomic_types, sends_eagerly: 1, provider_length: 3 };
                let mut address = [bytemuck::bytes_of(&prefix), b"tcp", &[7; 16]].concat();
                address.iter_mut().skip(place).take(1).for_each(|old| *old = byte);
                address.truncate(length);
                address
            },
        )
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn fuzzed_addresses_give_a_usable_table_or_an_error_that_names_a_pe(
            encoded in vec(prop_oneof![9 => damaged(), 1 => vec(any::<u8>(), 0..300)], 1..4)
        ) {
            match decode_all(0, &encoded) {
                Ok(table) => {
                    prop_assert!(!table.heartbeat_timeout.is_zero() && table.addresses.len() == encoded.len());
                    prop_assert!(encoded.iter().zip(table.addresses).all(|(whole, address)| whole.ends_with(address)));
                }
                Err(error) => prop_assert!(error.message.starts_with("PE ")),
            }
        }
    }
}
