//! Asks libfabric which providers it has.

use std::ffi::CString;
use std::net::IpAddr;
use std::ptr::{null, null_mut};

use crate::error::{Error, ErrorKind, Result};
use crate::interfaces;
use crate::library::{Library, text};
use crate::sys::*;

/// Providers on which jobs hang, and which are refused even by name.
pub const HANGING: [&str; 2] = ["sockets", "net"];
/// Providers that are not suggested to users, as they are not meant for this kind of traffic.
const UNFIT: [&str; 2] = ["ofi_rxd", "ofi_mrail"];

/// An entry of `fi_getinfo`: one provider on one domain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProviderInfo {
    /// Such as "tcp;ofi_rxm".
    pub name: String,
    /// A subnet, or a name such as "efa". Endpoints on different fabrics may not reach each other.
    pub fabric: String,
    /// A device or a network interface.
    pub domain: String,
    /// For providers that use IP addresses.
    pub interface: Option<String>,
    pub ip: Option<IpAddr>,
    pub atomics: bool,
}

impl ProviderInfo {
    /// Whether the kernel's sockets carry the data, so that the caller's core copies it and nothing is pinned.
    pub fn is_tcp(&self) -> bool {
        self.name.starts_with("tcp")
    }

    /// Whether the provider drives an RDMA card, for which registered memory is locked.
    pub(crate) fn pins_memory(&self) -> bool {
        self.ip.is_none() && self.name != "shm" || self.name.starts_with("verbs")
    }

    /// False for `efa-direct`, which lacks full sends, and for a link-local address, which no other host can use.
    pub(crate) fn is_routable(&self) -> bool {
        self.fabric != "efa-direct" && !matches!(self.ip, Some(IpAddr::V6(ip)) if ip.is_unicast_link_local())
    }
}

/// An owned `fi_info` list.
pub struct InfoList {
    library: &'static Library,
    head: *mut fi_info,
}

impl InfoList {
    /// What `provider`, or else every provider, offers for sends, RMA and, if asked, atomics.
    pub fn query(library: &'static Library, provider: Option<&str>, atomics: bool) -> Result<InfoList> {
        let name = provider.map(CString::new).transpose().map_err(|_| Error::unusable("a name holds a NUL"))?;
        // SAFETY: a null argument allocates a blank entry with all its attributes.
        let hints = InfoList { library, head: unsafe { (library.dupinfo)(null()) } };
        if hints.head.is_null() {
            return Err(Error::new(ErrorKind::Memory, "fi_allocinfo failed"));
        }
        let mut list = InfoList { library, head: null_mut() };
        // SAFETY: `hints` owns the entry, and frees the name with it.
        let code = unsafe {
            let wanted = &mut *hints.head;
            wanted.caps = FI_MSG | FI_RMA | if atomics { FI_ATOMIC } else { 0 };
            wanted.mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
            (*wanted.ep_attr).r#type = FI_EP_RDM;
            let domain = &mut *wanted.domain_attr;
            domain.threading = FI_THREAD_DOMAIN;
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
            (*wanted.fabric_attr).prov_name = name.map_or(null_mut(), |name| libc::strdup(name.as_ptr()));
            (library.getinfo)(API_VERSION, null(), null(), 0, wanted, &mut list.head)
        };
        if code != -FI_ENODATA {
            library.check(ErrorKind::Unusable, "fi_getinfo", code)?;
        }
        Ok(list)
    }

    /// In libfabric's order of preference. The pointers live as long as the list.
    pub fn entries(&self) -> impl Iterator<Item = *mut fi_info> {
        let present = |entry: *mut fi_info| (!entry.is_null()).then_some(entry);
        // SAFETY: each entry belongs to this list.
        std::iter::successors(present(self.head), move |&entry| present(unsafe { (*entry).next }))
    }

    pub fn describe(&self) -> Vec<ProviderInfo> {
        let addresses = interfaces::addresses();
        // SAFETY: each entry belongs to this list, and `fi_getinfo` fills in all its attributes.
        let describe = |entry: *mut fi_info| unsafe {
            let entry = &*entry;
            let is_socket = matches!(entry.addr_format, FI_SOCKADDR | FI_SOCKADDR_IN | FI_SOCKADDR_IN6);
            let ip = if is_socket { interfaces::ip_of(entry.src_addr.cast()) } else { None };
            ProviderInfo {
                name: text((*entry.fabric_attr).prov_name),
                fabric: text((*entry.fabric_attr).name),
                domain: text((*entry.domain_attr).name),
                interface: addresses.iter().find(|(_, address)| Some(*address) == ip).map(|(name, _)| name.clone()),
                ip,
                atomics: entry.caps & FI_ATOMIC != 0,
            }
        };
        self.entries().map(describe).collect()
    }
}

impl Drop for InfoList {
    fn drop(&mut self) {
        // SAFETY: the list is owned, and null is allowed.
        unsafe { (self.library.freeinfo)(self.head) }
    }
}

/// The providers and domains that are worth suggesting to a user.
pub fn usable(library: &'static Library) -> Vec<ProviderInfo> {
    let infos = InfoList::query(library, None, true).map(|list| list.describe()).unwrap_or_default();
    let is_fit = |info: &ProviderInfo| !has_layer(&info.name, HANGING) && !has_layer(&info.name, UNFIT);
    distinct(infos.into_iter().filter(|info| info.is_routable() && is_fit(info)))
}

/// Whether a layered provider, such as "tcp;ofi_rxm", includes one of these.
pub fn has_layer(provider: &str, names: [&str; 2]) -> bool {
    provider.split(';').any(|layer| names.iter().any(|name| layer.eq_ignore_ascii_case(name)))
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
