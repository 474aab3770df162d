//! Opens an endpoint, and gives it peers and memory.

use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::sync::Arc;

use crate::atomic::{AtomicOp, AtomicType};
use crate::choice::choose;
use crate::diagnosis::refusal;
use crate::error::{Error, ErrorKind, Result};
use crate::library::Library;
use crate::memory::{Access, Memory, Pages, Registration};
use crate::objects::{self, Domain, Object};
use crate::operation::Peer;
use crate::options::Options;
use crate::provider::{InfoList, ProviderInfo};
use crate::registry::{Registry, locked_memory_advice, locked_memory_limit};
use crate::signals::SavedHandlers;
use crate::slots::{Pinned, Slots};
use crate::sys::*;

const MAX_TRANSMITS: usize = 256;
const MAX_RECEIVES: usize = 256;
const MAX_ADDRESS: usize = 256;

/// How to wait for the endpoint to have work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Do not wait: there is work now.
    Ready,
    /// Until this descriptor is readable. It stays open as long as the endpoint.
    Readable(RawFd),
    /// The provider cannot tell, so poll it now and then.
    Unsupported,
}

/// A reliable datagram endpoint. It serves peers' RMA and atomics only while it is polled, unless hardware does.
pub struct Endpoint {
    // The fields are dropped in this order, which is the one in which libfabric's objects must be closed.
    pub(crate) ep: Object<fid_ep>,
    pub(crate) slots: Slots,
    pub(crate) registry: Registry,
    pub(crate) domain: Domain,
    _list: InfoList,
    pub(crate) library: &'static Library,
    /// Set over verbs, where a write completes when the target's card has it. A read then confirms that its memory does.
    pub(crate) reads_back: bool,
    /// Slots whose read-back the provider had no room for.
    pub(crate) unconfirmed: Vec<usize>,
    info: ProviderInfo,
    address: Vec<u8>,
    max_transfer: usize,
}

// SAFETY: FI_THREAD_DOMAIN lets any thread call, one at a time, and the endpoint is not `Sync`.
unsafe impl Send for Endpoint {}

impl Endpoint {
    pub fn open(options: &Options) -> Result<Endpoint> {
        let _handlers = SavedHandlers::save();
        let library = Library::get(options)?;
        let (list, index, info) = choose(library, options)?;
        // A provider that fails to open is not swapped for a slower one.
        let named = Options { provider: Some(info.name.clone()), ..options.clone() };
        let advice = if info.pins_memory() { locked_memory_advice() } else { String::new() };
        let domain = info.domain.clone();
        Endpoint::open_entry(library, list, index, info, options.peers).map_err(|error| match error.kind {
            ErrorKind::Unusable => refusal(library, &named, &format!("on domain \"{domain}\", {error}{advice}")),
            _ => error,
        })
    }

    fn open_entry(
        library: &'static Library,
        list: InfoList,
        index: usize,
        info: ProviderInfo,
        peers: usize,
    ) -> Result<Self> {
        let entry = list.entries().nth(index).expect("the choice is in its list");
        // SAFETY: the entry belongs to `list`, which the endpoint keeps.
        let (transmit, receive, domain_attr, max_transfer) = unsafe {
            (&*(*entry).tx_attr, &*(*entry).rx_attr, &*(*entry).domain_attr, (*(*entry).ep_attr).max_msg_size)
        };
        // A transmit slot may have two operations in flight: a write and its read-back.
        let (transmits, receives) = ((transmit.size / 2).clamp(1, MAX_TRANSMITS), receive.size.min(MAX_RECEIVES));
        let registry = Registry::new(library, domain_attr);
        // SAFETY: as above.
        let (ep, domain) = unsafe { objects::open(library, entry, peers, 2 * (2 * transmits + receives))? };
        // Locals are dropped in reverse order, so an early return closes the regions, the endpoint and then the domain.
        let (domain, ep, mut registry) = (domain, ep, registry);

        let mut address = vec![0; MAX_ADDRESS];
        let mut length = address.len();
        // SAFETY: this is `fi_getname`, with the buffer's true length.
        let code = unsafe { ((*(*ep.raw()).cm).getname)(ep.fid(), address.as_mut_ptr().cast(), &mut length) };
        library.check(ErrorKind::Unusable, "fi_getname", code)?;
        address.truncate(length);

        let pages = Pages::new((transmits + receives) * size_of::<Pinned>())?;
        let slots = Slots::new(registry.register(&domain.domain, &ep, pages, Access::Local)?, transmits, receives);
        let (reads_back, unconfirmed) = (info.name.starts_with("verbs"), Vec::new());
        Ok(Endpoint {
            ep,
            slots,
            registry,
            domain,
            _list: list,
            library,
            reads_back,
            unconfirmed,
            info,
            address,
            max_transfer,
        })
    }

    /// The provider and domain that were opened.
    pub fn provider(&self) -> &ProviderInfo {
        &self.info
    }

    /// The endpoint address, for peers to `insert`.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// The most bytes that one operation may move.
    pub fn max_transfer(&self) -> usize {
        self.max_transfer
    }

    /// Whether `Options::longest_send` took effect, as it does only on 1.17. Endpoints that differ cannot connect.
    pub fn sends_eagerly(&self) -> bool {
        self.info.is_tcp() && self.library.version == "1.17" && self.library.raised_eager_limit
    }

    /// Makes an address usable. Providers that have connections make them at the first operation.
    pub fn insert(&mut self, address: &[u8]) -> Result<Peer> {
        // The provider takes the length from the format, so a short address must not let it read past the end.
        let mut padded = [0u64; MAX_ADDRESS / 8 + 1];
        if address.is_empty() || address.len() > MAX_ADDRESS {
            return Err(Error::unusable(format!("a fabric address cannot have {} bytes", address.len())));
        }
        let (av, mut peer) = (self.domain.av.raw(), FI_ADDR_UNSPEC);
        // SAFETY: the copy fits, and this is `fi_av_insert` of one address.
        let inserted = unsafe {
            padded.as_mut_ptr().cast::<u8>().copy_from(address.as_ptr(), address.len());
            ((*(*av).ops).insert)(av, padded.as_ptr().cast(), 1, &mut peer, 0, null_mut())
        };
        self.library.check(ErrorKind::Unusable, "fi_av_insert", inserted)?;
        if inserted != 1 {
            return Err(Error::unusable(format!("provider \"{}\" refused a peer's address", self.info.name)));
        }
        Ok(Peer(peer))
    }

    /// Pass only long-lived mappings, since an RDMA provider pins them.
    pub fn register(&mut self, memory: Arc<dyn Memory>, access: Access) -> Result<Registration> {
        self.registry.register(&self.domain.domain, &self.ep, memory, access)
    }

    /// Whether registrations count against a limit on locked memory, so that one can cause the next to fail.
    pub fn pinning_is_limited(&self) -> bool {
        self.info.pins_memory() && locked_memory_limit().is_some()
    }

    /// Lets go of the memory of registrations that have been dropped. `register` and `prepare_wait` do so too.
    pub fn collect(&mut self) {
        self.registry.close_retired();
    }

    pub fn supports(&self, op: AtomicOp, element: AtomicType) -> bool {
        let mut count = 0;
        // SAFETY: these are `fi_compare_atomicvalid` and `fi_fetch_atomicvalid`, on an endpoint that has atomics.
        self.info.atomics
            && unsafe {
                let table = &*(*self.ep.raw()).atomic;
                let valid = if op == AtomicOp::CompareExchange { table.compwritevalid } else { table.readwritevalid };
                valid(self.ep.raw(), element as i32, op as i32, &mut count) == 0 && count > 0
            }
    }

    /// Call this before each sleep, after a `poll` that found nothing.
    pub fn prepare_wait(&mut self) -> Wait {
        self.collect();
        let Some(fd) = self.domain.wait_fd else { return Wait::Unsupported };
        let (fabric, mut cq) = (self.domain.fabric.raw(), self.domain.cq.fid());
        // SAFETY: this is `fi_trywait` on one open queue.
        match -unsafe { ((*(*fabric).ops).trywait)(fabric, &mut cq, 1) } {
            0 if self.unconfirmed.is_empty() => Wait::Readable(fd),
            0 | FI_EAGAIN => Wait::Ready,
            _ => Wait::Unsupported,
        }
    }

    /// Whether the endpoint is a file that a kill would leave behind. See `remove_file`.
    pub fn has_file(&self) -> bool {
        self.info.name == "shm"
    }

    /// Removes that file. Peers that have sent to this endpoint keep it mapped; no other can reach it afterwards.
    pub fn remove_file(&self) {
        let address = self.address.split(|&byte| byte == 0).next().unwrap_or_default();
        if let (true, Some(name)) = (self.has_file(), address.strip_prefix(b"fi_shm://")) {
            // A file that is gone already needs no removing.
            let _ = std::fs::remove_file(format!("/dev/shm/{}", String::from_utf8_lossy(name)));
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.registry.close_bound();
    }
}
