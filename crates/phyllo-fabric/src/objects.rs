//! The libfabric objects behind one endpoint.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::ptr::{null, null_mut};

use crate::error::{ErrorKind, Result};
use crate::library::Library;
use crate::sys::*;

/// An open object, closed when dropped. `T` begins with a `fid`.
pub struct Object<T>(*mut T);

impl<T> Object<T> {
    /// # Safety
    /// Unless it returns a negative code, `open` stores an object that begins with a `fid`.
    pub unsafe fn open(open: impl FnOnce(*mut *mut T) -> c_int) -> std::result::Result<Self, c_int> {
        let mut raw = null_mut();
        let code = open(&mut raw);
        if code < 0 { Err(code) } else { Ok(Object(raw)) }
    }

    pub fn raw(&self) -> *mut T {
        self.0
    }

    pub fn fid(&self) -> *mut fid {
        self.0.cast()
    }

    pub fn bind<U>(&self, other: &Object<U>, flags: u64) -> c_int {
        // SAFETY: both are open.
        unsafe { ((*(*self.fid()).ops).bind)(self.fid(), other.fid(), flags) }
    }

    pub fn enable(&self) -> c_int {
        // SAFETY: the object is open, and this command takes no argument.
        unsafe { ((*(*self.fid()).ops).control)(self.fid(), FI_ENABLE, null_mut()) }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and not used again.
        unsafe { ((*(*self.fid()).ops).close)(self.fid()) };
    }
}

/// The fields are dropped in this order, which is the one in which they must be closed.
pub struct Domain {
    pub cq: Object<fid_cq>,
    pub av: Object<fid_av>,
    pub domain: Object<fid_domain>,
    pub fabric: Object<fid_fabric>,
    pub wait_fd: Option<RawFd>,
}

/// Opens everything, and enables the endpoint, which must be closed first.
///
/// # Safety
/// `info` is an entry from `fi_getinfo`.
pub unsafe fn open(
    library: &Library,
    info: *mut fi_info,
    peers: usize,
    completions: usize,
) -> Result<(Object<fid_ep>, Domain)> {
    let check = |call: &str, code| library.check(ErrorKind::Unusable, call, code);
    let failed = |call: &'static str| move |code| library.error(ErrorKind::Unusable, call, code);
    let none = null_mut::<c_void>();
    // SAFETY: each call is the body of the header's inline function of that name, on objects that are open.
    unsafe {
        let fabric =
            Object::open(|out| (library.fabric)((*info).fabric_attr, out, none)).map_err(failed("fi_fabric"))?;
        let domain = Object::open(|out| ((*(*fabric.raw()).ops).domain)(fabric.raw(), info, out, none))
            .map_err(failed("fi_domain"))?;
        let ops = &*(*domain.raw()).ops;

        let r#type = (*(*info).domain_attr).av_type;
        let mut av_attr =
            fi_av_attr { r#type, rx_ctx_bits: 0, count: peers, ep_per_node: 0, name: null(), map_addr: none, flags: 0 };
        let av =
            Object::open(|out| (ops.av_open)(domain.raw(), &mut av_attr, out, none)).map_err(failed("fi_av_open"))?;

        let open_cq = |wait_obj| {
            let mut attr = fi_cq_attr { size: completions, format: FI_CQ_FORMAT_DATA, wait_obj, ..std::mem::zeroed() };
            Object::open(|out| (ops.cq_open)(domain.raw(), &mut attr, out, none))
        };
        let waitable = open_cq(FI_WAIT_FD).ok().and_then(|cq| {
            let mut fd: RawFd = -1;
            let code = ((*(*cq.fid()).ops).control)(cq.fid(), FI_GETWAIT, (&raw mut fd).cast());
            (code == 0 && fd >= 0).then_some((cq, Some(fd)))
        });
        let (cq, wait_fd) = match waitable {
            Some(found) => found,
            None => (open_cq(FI_WAIT_NONE).map_err(failed("fi_cq_open"))?, None),
        };

        let ep = Object::open(|out| (ops.endpoint)(domain.raw(), info, out, none)).map_err(failed("fi_endpoint"))?;
        check("fi_ep_bind", ep.bind(&av, 0))?;
        check("fi_ep_bind", ep.bind(&cq, FI_SEND | FI_RECV))?;
        check("fi_enable", ep.enable())?;
        Ok((ep, Domain { cq, av, domain, fabric, wait_fd }))
    }
}
