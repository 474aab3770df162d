//! Registers memory in whichever mode the provider asks for.

use std::collections::HashMap;
use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::library::Library;
use crate::memory::{Access, Memory, Registered, Registration, RemoteKey, Retired};
use crate::objects::Object;
use crate::sys::*;

/// A registration's memory region, unless the provider needs none, and its memory.
type Entry = (Option<Object<fid_mr>>, Arc<dyn Memory>);

/// An endpoint's registrations. Each keeps its memory until libfabric has let go of it.
pub struct Registry {
    library: &'static Library,
    mode: c_int,
    key_mask: u64,
    open: HashMap<u64, Entry>,
    next_id: u64,
    retired: Retired,
}

impl Registry {
    pub fn new(library: &'static Library, domain: &fi_domain_attr) -> Self {
        let mode = if domain.mr_mode == FI_MR_BASIC { FI_MR_VIRT_ADDR | FI_MR_PROV_KEY } else { domain.mr_mode };
        // One bit short, so that no key is FI_KEY_NOTAVAIL.
        let key_mask = u64::MAX >> (65 - 8 * domain.mr_key_size.clamp(1, 8));
        Registry { library, mode, key_mask, open: HashMap::new(), next_id: 0, retired: Retired::default() }
    }

    pub fn owns(&self, registration: &Registration) -> bool {
        Arc::ptr_eq(&self.retired, &registration.0.retired)
    }

    pub fn register(
        &mut self,
        domain: &Object<fid_domain>,
        ep: &Object<fid_ep>,
        memory: Arc<dyn Memory>,
        access: Access,
    ) -> Result<Registration> {
        self.close_retired();
        let bytes = memory.bytes();
        let mut region = None;
        let (mut descriptor, mut remote_key) = (null_mut(), RemoteKey::default());
        if !bytes.is_empty() && (access == Access::Remote || self.mode & FI_MR_LOCAL != 0) {
            let opened = self.open_region(domain, ep, bytes, access).map_err(|code| self.refusal(bytes.len(), code))?;
            // SAFETY: the region is open and enabled.
            (descriptor, remote_key.key) = unsafe { ((*opened.raw()).mem_desc, (*opened.raw()).key) };
            remote_key.base = if self.mode & FI_MR_VIRT_ADDR != 0 { bytes.addr().get() as u64 } else { 0 };
            region = Some(opened);
        }
        self.next_id += 1;
        self.open.insert(self.next_id, (region, memory.clone()));
        let retired = self.retired.clone();
        Ok(Registration(Arc::new(Registered {
            id: self.next_id,
            bytes,
            _memory: memory,
            descriptor,
            remote_key,
            retired,
        })))
    }

    fn open_region(
        &self,
        domain: &Object<fid_domain>,
        ep: &Object<fid_ep>,
        bytes: NonNull<[u8]>,
        access: Access,
    ) -> std::result::Result<Object<fid_mr>, c_int> {
        let remote = if access == Access::Remote { FI_REMOTE_READ | FI_REMOTE_WRITE } else { 0 };
        let flags = FI_SEND | FI_RECV | FI_READ | FI_WRITE | remote;
        let attempt = || {
            // SipHash under a key from the kernel, so peers cannot guess it.
            let key = RandomState::new().hash_one(self.next_id) & self.key_mask;
            let (start, length) = (bytes.as_ptr().cast(), bytes.len());
            // SAFETY: this is `fi_mr_reg`, on memory that the caller keeps for as long as the region.
            unsafe {
                let register = (*(*domain.raw()).mr).reg;
                Object::open(|out| register(domain.fid(), start, length, flags, 0, key, 0, out, null_mut()))
            }
        };
        // Short keys can collide.
        let region = (0..16).map(|_| attempt()).find(|result| !matches!(result, Err(code) if *code == -FI_ENOKEY));
        let region = region.unwrap_or(Err(-FI_ENOKEY))?;
        if self.mode & FI_MR_ENDPOINT != 0 {
            let bound = region.bind(ep, 0);
            let code = if bound < 0 { bound } else { region.enable() };
            if code < 0 {
                return Err(code);
            }
        }
        Ok(region)
    }

    fn refusal(&self, length: usize, code: c_int) -> Error {
        let cause = self.library.describe(code);
        let advice = locked_memory_advice();
        Error::new(ErrorKind::Memory, format!("could not register {} ({cause}){advice}", in_units(length as u64)))
    }

    pub fn close_retired(&mut self) {
        // Taken first, as a dropped owner may itself drop a registration.
        let ids = std::mem::take(&mut *self.retired.lock());
        for id in ids {
            self.open.remove(&id);
        }
    }

    /// Regions that are bound to the endpoint must be closed before it. Their memory stays.
    pub fn close_bound(&mut self) {
        if self.mode & FI_MR_ENDPOINT != 0 {
            self.open.values_mut().for_each(|(region, _)| *region = None);
        }
    }
}

fn in_units(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, unit) = units.into_iter().find(|(shift, _)| bytes >> shift > 0).unwrap_or((0, "B"));
    format!("{} {unit}", (bytes as f64 / (1u64 << shift) as f64 * 10.0).round() / 10.0)
}

pub fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the struct is the call's to fill.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// The end of an error message that names the limit on locked memory. Empty if there is none.
pub fn locked_memory_advice() -> String {
    let advice = |limit| format!(": the locked-memory limit (RLIMIT_MEMLOCK) is {limit}. Raise it with `ulimit -l`");
    locked_memory_limit().map(in_units).map(advice).unwrap_or_default()
}
