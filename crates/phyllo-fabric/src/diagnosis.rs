//! Says why a provider cannot be used.

use crate::error::Error;
use crate::interfaces;
use crate::library::Library;
use crate::options::Options;
use crate::provider::{ProviderInfo, distinct, usable};

/// Why none of the entries that were `seen` fits.
pub fn reason(seen: &[ProviderInfo], options: &Options) -> String {
    if let Some(name) = &options.interface {
        let addresses = interfaces::addresses();
        if !addresses.iter().any(|(interface, _)| interface == name) {
            let names = list(addresses.into_iter().map(|(interface, _)| interface));
            return format!("this host has no interface \"{name}\" with an address, only {names}");
        }
    }
    match (&options.domain, &options.interface) {
        _ if seen.is_empty() => "it is not built in, finds no device, or lacks reliable sends and RMA".into(),
        _ if !options.one_host && seen.iter().all(|info| info.name == "shm") => "it works only within one host".into(),
        (Some(domain), Some(interface)) => format!("it has no domain \"{domain}\" on interface \"{interface}\""),
        (Some(domain), None) => format!("it has no domain \"{domain}\""),
        (None, Some(interface)) => format!("it does not run on interface \"{interface}\""),
        (None, None) => "the job spans hosts, and this one has no interface but loopback".into(),
    }
}

/// The error for the user: the reason, and the providers that can be used.
pub fn refusal(library: &'static Library, options: &Options, reason: &str) -> Error {
    let subject =
        options.provider.as_ref().map_or("the default provider".into(), |name| format!("provider \"{name}\""));
    let infos = usable(library);
    let with_domains = |info: &ProviderInfo| {
        let siblings = infos.iter().filter(|other| other.name == info.name);
        format!("\"{}\" (domains: {})", info.name, list(siblings.map(|other| other.domain.clone())))
    };
    let listed = if infos.is_empty() { "none".into() } else { list(infos.iter().map(with_domains)) };
    let filter = std::env::var("FI_PROVIDER").map(|value| format!(" FI_PROVIDER={value} hides the others."));
    Error::unusable(format!(
        "libfabric {} cannot use {subject}: {reason}. Usable providers: {listed}.{}",
        library.version,
        filter.unwrap_or_default()
    ))
}

fn list(names: impl Iterator<Item = String>) -> String {
    distinct(names).join(", ")
}
