//! Chooses the provider, the domain and the interface.

use crate::diagnosis::{reason, refusal};
use crate::error::Result;
use crate::interfaces;
use crate::library::Library;
use crate::options::Options;
use crate::provider::{HANGING, InfoList, ProviderInfo, has_layer, usable};
use crate::signals::SavedHandlers;

const TCP: &str = "tcp;ofi_rxm";
/// Tried in turn between hosts. `psm3` is left out: it would claim plain Ethernet, and `verbs` serves its RDMA devices.
const PREFERRED: [&str; 5] = ["cxi", "efa", "opx", "verbs;ofi_rxm", TCP];

/// What this host's libfabric can do.
#[derive(Clone, Debug)]
pub struct Survey {
    /// Such as "1.17".
    pub version: String,
    pub providers: Vec<ProviderInfo>,
    /// What these options would open, or why they would fail.
    pub choice: Result<ProviderInfo>,
}

/// Opens nothing. Fails only if the library does not load.
pub fn survey(options: &Options) -> Result<Survey> {
    let _handlers = SavedHandlers::save();
    let library = Library::get(options)?;
    let choice = choose(library, options).map(|(_, _, info)| info);
    Ok(Survey { version: library.version.clone(), providers: usable(library), choice })
}

/// Returns `fi_getinfo`'s list, and the position and description of the entry to open.
pub fn choose(library: &'static Library, options: &Options) -> Result<(InfoList, usize, ProviderInfo)> {
    let attempts = match options.provider.as_deref() {
        Some(name) if has_layer(name, HANGING) => return Err(refusal(library, options, "jobs hang on it")),
        Some(name) => vec![(name, true), (name, false)],
        None if options.one_host && !options.names_device() => vec![(TCP, true)],
        None => PREFERRED.map(|name| (name, true)).to_vec(),
    };
    let default_route = interfaces::default_route();
    let mut seen = Vec::new();
    for (name, atomics) in attempts {
        let list = InfoList::query(library, Some(name), atomics)?;
        let infos = list.describe();
        if let Some(index) = best(&infos, options, default_route.as_deref()) {
            return Ok((list, index, infos[index].clone()));
        }
        if !infos.is_empty() && options.provider.is_some() {
            seen = infos;
            break;
        }
        seen.extend(infos);
    }
    Err(refusal(library, options, &reason(&seen, options)))
}

/// The position of the entry to open.
fn best(infos: &[ProviderInfo], options: &Options, default_route: Option<&str>) -> Option<usize> {
    let fits = |info: &ProviderInfo| {
        let on_interface = match (&options.interface, info.ip) {
            (None, _) => true,
            (Some(_), None) => options.provider.is_some(),
            (wanted, Some(_)) => info.interface == *wanted,
        };
        let reaches = match info.ip {
            None => options.one_host || info.name != "shm",
            Some(ip) => options.names_device() || options.one_host || !ip.is_loopback(),
        };
        info.is_routable() && on_interface && reaches && options.domain.as_ref().is_none_or(|name| info.domain == *name)
    };
    // The default route is a better guide than libfabric's order, which may begin with a container bridge.
    let rank = |info: &ProviderInfo| {
        let loopback = info.ip.is_some_and(|ip| ip.is_loopback());
        let routed = info.is_tcp() && info.interface.as_deref() == default_route;
        (loopback != options.one_host, !routed, info.ip.is_some_and(|ip| ip.is_ipv6()))
    };
    (0..infos.len()).filter(|&index| fits(&infos[index])).min_by_key(|&index| rank(&infos[index]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tcp(interface: &str, ip: &str) -> ProviderInfo {
        let (domain, interface) = (interface.into(), Some(interface.into()));
        ProviderInfo { name: TCP.into(), domain, interface, ip: ip.parse().ok(), ..ProviderInfo::default() }
    }

    fn host() -> Vec<ProviderInfo> {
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
        let named = |provider: &str, fabric: &str| ProviderInfo {
            name: provider.into(),
            fabric: fabric.into(),
            ..ProviderInfo::default()
        };
        assert_eq!(best(&[named("efa", "efa-direct"), named("efa", "efa")], &Options::default(), None), Some(1));
        assert_eq!(best(&[named("shm", "shm")], &Options::default(), None), None);
    }
}
