//! Opens an endpoint, and gives it peers and memory.

use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::sync::Arc;

use crate::choice::choose;
use crate::handlers::KeptHandlers;
use crate::info::InfoList;
use crate::library::Library;
use crate::objects::{self, Domain, Object};
use crate::refusal::refusal;
use crate::registry::{Registry, locked_memory_advice};
use crate::slots::{Pinned, Slots};
use crate::sys::*;
use crate::wakers::Wakers;
use crate::{Access, AtomicOp, AtomicType, Error, ErrorKind, Memory, Offer, Options, Pages, Registration, Result};

const MAX_TRANSMITS: usize = 256;
const MAX_RECEIVES: usize = 256;
const MAX_ADDRESS: usize = 256;

/// A place in the endpoint's address vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer(pub(crate) u64);

/// How to wait for the endpoint to have work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It has some now.
    Ready,
    /// Until this descriptor is readable. It stays open as long as the endpoint.
    Readable(RawFd),
    /// The provider cannot tell, so poll it now and then.
    Unsupported,
}

/// A reliable datagram endpoint. It serves peers' RMA and atomics only while it is polled, unless hardware does.
pub struct Endpoint {
    // In closing order.
    pub(crate) ep: Object<fid_ep>,
    pub(crate) slots: Slots,
    pub(crate) registry: Registry,
    pub(crate) domain: Domain,
    _info: InfoList,
    pub(crate) library: &'static Library,
    /// Over verbs, a write completes when the target's card has it, which may be before its memory does.
    pub(crate) reads_back: bool,
    /// Slots whose read-back the provider had no room for.
    pub(crate) unconfirmed: Vec<usize>,
    pub(crate) wakers: Wakers,
    offer: Offer,
    address: Vec<u8>,
    max_transfer: usize,
}

// SAFETY: FI_THREAD_DOMAIN lets any thread call, one at a time, and the endpoint is not `Sync`.
unsafe impl Send for Endpoint {}

impl Endpoint {
    pub fn open(options: &Options) -> Result<Endpoint> {
        let _handlers = KeptHandlers::save();
        let library = Library::get(options)?;
        let (list, index, offer) = choose(library, options)?;
        // The choice stands: a provider that fails to open is not swapped for a slower one.
        let named = Options { provider: Some(offer.provider.clone()), ..options.clone() };
        let pins = offer.ip.is_none() && offer.provider != "shm" || offer.provider.starts_with("verbs");
        let advice = if pins { locked_memory_advice() } else { String::new() };
        let domain = offer.domain.clone();
        Endpoint::open_entry(library, list, index, offer, options.peers).map_err(|error| match error.kind {
            ErrorKind::Unusable => refusal(library, &named, &format!("on domain \"{domain}\", {error}{advice}")),
            _ => error,
        })
    }

    fn open_entry(library: &'static Library, list: InfoList, index: usize, offer: Offer, peers: usize) -> Result<Self> {
        let info = list.entries().nth(index).expect("the choice is in its list");
        // SAFETY: the entry belongs to `list`, which the endpoint keeps.
        let (transmit, receive, domain_attr, max_transfer) =
            unsafe { (&*(*info).tx_attr, &*(*info).rx_attr, &*(*info).domain_attr, (*(*info).ep_attr).max_msg_size) };
        // A slot may have two operations in flight.
        let (transmits, receives) = ((transmit.size / 2).clamp(1, MAX_TRANSMITS), receive.size.min(MAX_RECEIVES));
        let registry = Registry::new(library, domain_attr);
        // SAFETY: as above.
        let (ep, domain) = unsafe { objects::open(library, info, peers, 2 * (2 * transmits + receives))? };
        // Bound anew, so that an early return closes them in the right order.
        let (domain, ep, mut registry) = (domain, ep, registry);

        let mut address = vec![0; MAX_ADDRESS];
        let mut length = address.len();
        // SAFETY: this is `fi_getname`, with the buffer's true length.
        let code = unsafe { ((*(*ep.raw()).cm).getname)(ep.fid(), address.as_mut_ptr().cast(), &mut length) };
        library.check(ErrorKind::Unusable, "fi_getname", code)?;
        address.truncate(length);

        let pages = Pages::new((transmits + receives) * size_of::<Pinned>())?;
        let slots = Slots::new(registry.register(&domain.domain, &ep, pages, Access::Local)?, transmits, receives);
        let (reads_back, unconfirmed) = (offer.provider.starts_with("verbs"), Vec::new());
        let wakers = domain.wait_fd.filter(|_| library.is_old_tcp(&offer)).map(Wakers::find).unwrap_or_default();
        Ok(Endpoint {
            ep,
            slots,
            registry,
            domain,
            _info: list,
            library,
            reads_back,
            unconfirmed,
            wakers,
            offer,
            address,
            max_transfer,
        })
    }

    /// What was opened.
    pub fn offer(&self) -> &Offer {
        &self.offer
    }

    /// For peers to `insert`.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// The most bytes that one operation may move.
    pub fn max_transfer(&self) -> usize {
        self.max_transfer
    }

    /// Whether `Options::longest_send` took effect. Two endpoints that differ in this cannot connect.
    pub fn sends_eagerly(&self) -> bool {
        self.library.is_old_tcp(&self.offer) && self.library.raised_eager_limit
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
            return Err(Error::unusable(format!("provider \"{}\" refused a peer's address", self.offer.provider)));
        }
        Ok(Peer(peer))
    }

    /// Register only long-lived mappings: with RDMA, this pins them.
    pub fn register(&mut self, memory: Arc<dyn Memory>, access: Access) -> Result<Registration> {
        self.registry.register(&self.domain.domain, &self.ep, memory, access)
    }

    /// Lets go of the memory of registrations that have been dropped. `register` and `prepare_wait` do so too.
    pub fn collect(&mut self) {
        self.registry.close_retired();
    }

    pub fn supports(&self, op: AtomicOp, element: AtomicType) -> bool {
        let mut count = 0;
        // SAFETY: these are `fi_compare_atomicvalid` and `fi_fetch_atomicvalid`, on an endpoint that has atomics.
        self.offer.atomics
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
        self.wakers.set_muted(false);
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
        self.offer.provider == "shm"
    }

    /// Removes that file. Peers that have sent to this endpoint keep it mapped; no other can reach it afterwards.
    pub fn remove_file(&self) {
        let address = self.address.split(|&byte| byte == 0).next().unwrap_or_default();
        if let (true, Some(name)) = (self.has_file(), address.strip_prefix(b"fi_shm://")) {
            // Already gone is as good.
            let _ = std::fs::remove_file(format!("/dev/shm/{}", String::from_utf8_lossy(name)));
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.registry.close_bound();
    }
}
