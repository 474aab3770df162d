//! Chooses the provider, the domain and the interface.

use std::net::IpAddr;

use crate::handlers::KeptHandlers;
use crate::info::InfoList;
use crate::library::Library;
use crate::refusal::{reason, refusal};
use crate::{Offer, Result, interfaces};

const TCP: &str = "tcp;ofi_rxm";
/// Tried in turn between hosts. `psm3` also runs on plain Ethernet, and `verbs` covers its RDMA devices.
const PREFERRED: [&str; 5] = ["cxi", "efa", "opx", "verbs;ofi_rxm", TCP];
/// Refused even by name.
const HANGING: [&str; 2] = ["sockets", "net"];
/// Not suggested to users, as they are not meant for this kind of traffic.
const UNFIT: [&str; 2] = ["ofi_rxd", "ofi_mrail"];

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub provider: Option<String>,
    pub domain: Option<String>,
    pub interface: Option<String>,
    /// How many endpoints the job has.
    pub peers: usize,
    /// The bytes of the longest send, which goes in one step where the provider can be told to.
    pub longest_send: usize,
    /// With no domain or interface named, such a job stays on loopback.
    pub one_host: bool,
    /// The same in all of a job's processes, and different between jobs.
    pub job: u128,
}

impl Options {
    fn is_placed(&self) -> bool {
        self.domain.is_some() || self.interface.is_some()
    }
}

/// What this host's libfabric can do.
#[derive(Clone, Debug)]
pub struct Survey {
    /// Such as "1.17".
    pub version: String,
    pub offers: Vec<Offer>,
    /// What these options would open, or why they would fail.
    pub choice: Result<Offer>,
}

/// Opens nothing. Fails only if the library does not load.
pub fn survey(options: &Options) -> Result<Survey> {
    let _handlers = KeptHandlers::save();
    let library = Library::get(options)?;
    let choice = choose(library, options).map(|(_, _, offer)| offer);
    Ok(Survey { version: library.version.clone(), offers: usable(library), choice })
}

pub fn usable(library: &'static Library) -> Vec<Offer> {
    let offers = InfoList::query(library, None, true).map(|list| list.offers()).unwrap_or_default();
    let is_fit =
        |offer: &Offer| is_sound(offer) && !has_layer(&offer.provider, HANGING) && !has_layer(&offer.provider, UNFIT);
    distinct(offers.into_iter().filter(is_fit))
}

fn has_layer(provider: &str, names: [&str; 2]) -> bool {
    provider.split(';').any(|layer| names.iter().any(|name| layer.eq_ignore_ascii_case(name)))
}

/// `efa-direct` has no message queue to speak of, and a link-local address means nothing on another host.
fn is_sound(offer: &Offer) -> bool {
    offer.fabric != "efa-direct" && !matches!(offer.ip, Some(IpAddr::V6(ip)) if ip.is_unicast_link_local())
}

/// The list, and the position and description of the entry to open.
pub fn choose(library: &'static Library, options: &Options) -> Result<(InfoList, usize, Offer)> {
    let attempts = match options.provider.as_deref() {
        Some(name) if has_layer(name, HANGING) => return Err(refusal(library, options, "jobs hang on it")),
        Some(name) => vec![(name, true), (name, false)],
        None if options.one_host && !options.is_placed() => vec![(TCP, true)],
        None => PREFERRED.map(|name| (name, true)).to_vec(),
    };
    let default_route = interfaces::default_route();
    let mut seen = Vec::new();
    for (name, atomics) in attempts {
        let list = InfoList::query(library, Some(name), atomics)?;
        let offers = list.offers();
        if let Some(index) = best(&offers, options, default_route.as_deref()) {
            return Ok((list, index, offers[index].clone()));
        }
        if !offers.is_empty() && options.provider.is_some() {
            seen = offers;
            break;
        }
        seen.extend(offers);
    }
    Err(refusal(library, options, &reason(&seen, options)))
}

/// The position of the offer to open.
fn best(offers: &[Offer], options: &Options, default_route: Option<&str>) -> Option<usize> {
    let fits = |offer: &Offer| {
        let on_interface = match (&options.interface, offer.ip) {
            (None, _) => true,
            (Some(_), None) => options.provider.is_some(),
            (wanted, Some(_)) => offer.interface == *wanted,
        };
        let reaches = match offer.ip {
            None => options.one_host || offer.provider != "shm",
            Some(ip) => options.is_placed() || options.one_host || !ip.is_loopback(),
        };
        is_sound(offer) && on_interface && reaches && options.domain.as_ref().is_none_or(|name| offer.domain == *name)
    };
    // The default route is surer than libfabric's order, which may begin with a container bridge.
    let rank = |offer: &Offer| {
        let loopback = offer.ip.is_some_and(|ip| ip.is_loopback());
        let routed = offer.is_tcp() && offer.interface.as_deref() == default_route;
        (loopback != options.one_host, !routed, offer.ip.is_some_and(|ip| ip.is_ipv6()))
    };
    (0..offers.len()).filter(|&index| fits(&offers[index])).min_by_key(|&index| rank(&offers[index]))
}

pub fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tcp(interface: &str, ip: &str) -> Offer {
        let (domain, interface) = (interface.into(), Some(interface.into()));
        Offer { provider: TCP.into(), domain, interface, ip: ip.parse().ok(), ..Offer::default() }
    }

    fn host() -> Vec<Offer> {
        let addresses = [
            ("docker0", "172.17.0.1"),
            ("eth0", "fe80::1"),
            ("eth0", "2001:db8::1"),
            ("eth0", "192.0.2.1"),
            ("lo", "::1"),
            ("lo", "127.0.0.1"),
        ];
        addresses.map(|(interface, ip)| tcp(interface, ip)).to_vec()
    }

    #[test]
    fn one_host_stays_on_loopback_and_several_follow_the_default_route() {
        assert_eq!(best(&host(), &Options { one_host: true, ..Options::default() }, Some("eth0")), Some(5));
        assert_eq!(best(&host(), &Options::default(), Some("eth0")), Some(3));
        assert_eq!(best(&host()[4..], &Options::default(), None), None);
    }

    #[test]
    fn a_named_interface_or_domain_is_obeyed_or_refused() {
        let on = |name: &str| Options { interface: Some(name.into()), ..Options::default() };
        assert_eq!(best(&host(), &on("docker0"), Some("eth0")), Some(0));
        assert_eq!(best(&host(), &on("lo"), Some("eth0")), Some(5));
        assert_eq!(best(&host(), &on("ib0"), Some("eth0")), None);
        assert_eq!(best(&host(), &Options { domain: Some("eth0".into()), ..on("lo") }, None), None);
    }

    #[test]
    fn efa_direct_is_passed_over_and_shm_does_not_span_hosts() {
        let named = |provider: &str, fabric: &str| Offer {
            provider: provider.into(),
            fabric: fabric.into(),
            ..Offer::default()
        };
        assert_eq!(best(&[named("efa", "efa-direct"), named("efa", "efa")], &Options::default(), None), Some(1));
        assert_eq!(best(&[named("shm", "shm")], &Options::default(), None), None);
    }
}
