//! A PMIx client, for Open MPI's mpirun and `srun --mpi=pmix`.

mod sys;

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use self::sys::*;
use crate::{Error, Kind, Result};

const LIBRARY: &str = "libpmix.so.2";

struct Api {
    init: unsafe extern "C" fn(*mut pmix_proc, *mut pmix_info, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const pmix_info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *mut pmix_proc, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut pmix_value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const pmix_proc, usize, *const pmix_info, usize) -> c_int,
    get: unsafe extern "C" fn(*const pmix_proc, *const c_char, *const pmix_info, usize, *mut *mut pmix_value) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Api {
    fn load() -> std::result::Result<Api, libloading::Error> {
        // SAFETY: each field has the signature that pmix.h gives its symbol. The library is never unloaded, so the
        // pointers stay valid. Its plug-ins look up its symbols, hence RTLD_GLOBAL.
        unsafe {
            let library = Box::leak(Box::new(Library::open(Some(LIBRARY), RTLD_NOW | RTLD_GLOBAL)?));
            Ok(Api {
                init: *library.get(c"PMIx_Init")?,
                finalize: *library.get(c"PMIx_Finalize")?,
                abort: *library.get(c"PMIx_Abort")?,
                put: *library.get(c"PMIx_Put")?,
                commit: *library.get(c"PMIx_Commit")?,
                fence: *library.get(c"PMIx_Fence")?,
                get: *library.get(c"PMIx_Get")?,
                error_string: *library.get(c"PMIx_Error_string")?,
            })
        }
    }

    fn check(&self, status: c_int, kind: Kind, purpose: &str) -> Result<()> {
        if status == PMIX_SUCCESS {
            return Ok(());
        }
        // SAFETY: PMIx_Error_string returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(Error::new(kind, format!("could not {purpose} through PMIx: {cause}")))
    }
}

/// This process's connection to the launcher. Its calls block, and may come from any thread.
pub struct Client {
    api: Api,
    own: pmix_proc,
    size: u32,
}

impl Client {
    pub fn connect() -> Result<Client> {
        let api = Api::load().map_err(|error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            let advice = "Install PMIx (libpmix2 on Debian), or add the launcher's copy to LD_LIBRARY_PATH.";
            Error::new(Kind::Configuration, format!("this launcher needs {LIBRARY}: {cause}. {advice}"))
        })?;
        let mut own = pmix_proc { nspace: [0; 256], rank: 0 };
        // SAFETY: `own` is writable, and there are no directives.
        let status = unsafe { (api.init)(&mut own, null_mut(), 0) };
        api.check(status, Kind::Configuration, "reach the launcher")?;
        let mut client = Client { api, own, size: 0 };
        // SAFETY: `read` has checked the value's type.
        client.size = client.read(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32, |data| unsafe { data.uint32 })?;
        Ok(client)
    }

    pub fn rank(&self) -> u32 {
        self.own.rank
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    /// Publishes a value for the other PEs. Use each key only once, as PMIx caches what it has read.
    pub fn put(&self, key: &str, mut value: Vec<u8>) -> Result<()> {
        // PMIx has no empty byte objects, so each carries one byte more.
        value.push(0);
        let bo = ManuallyDrop::new(pmix_byte_object { bytes: value.as_mut_ptr(), size: value.len() });
        let mut value = pmix_value { r#type: PMIX_BYTE_OBJECT, data: Data { bo } };
        // SAFETY: PMIx_Put copies the key and the bytes before it returns.
        let status = unsafe { (self.api.put)(PMIX_GLOBAL, c_string(key).as_ptr(), &mut value) };
        self.api.check(status, Kind::Communication, "publish this PE's address")?;
        // SAFETY: it takes no arguments.
        self.api.check(unsafe { (self.api.commit)() }, Kind::Communication, "publish this PE's address")
    }

    /// Collective. With `collect`, the launcher's daemons also exchange all that has been put.
    pub fn fence(&self, collect: bool) -> Result<()> {
        let value = pmix_value { r#type: PMIX_BOOL, data: Data { widest: [0; 3] } };
        let mut info = pmix_info { key: [0; 512], flags: 0, value };
        info.key[..PMIX_COLLECT_DATA.len()].copy_from_slice(PMIX_COLLECT_DATA.as_bytes());
        info.value.data.flag = collect;
        // SAFETY: no list of processes means the whole job, and `info` is one whole directive.
        let status = unsafe { (self.api.fence)(null(), 0, &info, 1) };
        self.api.check(status, Kind::Network, "meet the other PEs")
    }

    /// What a PE has put, after a fence that collected it.
    pub fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        // SAFETY: `read` has checked the type. The bytes are ours, from malloc, and are freed once copied.
        self.read(rank, key, PMIX_BYTE_OBJECT, |data| unsafe {
            let pmix_byte_object { bytes, size } = *data.bo;
            let value = if size > 1 { std::slice::from_raw_parts(bytes, size - 1).to_vec() } else { Vec::new() };
            libc::free(bytes.cast());
            value
        })
    }

    pub fn finalize(&self) -> Result<()> {
        // SAFETY: there are no directives.
        self.api.check(unsafe { (self.api.finalize)(null(), 0) }, Kind::Communication, "leave the job")
    }

    /// Asks the launcher to end every PE.
    pub fn abort(&self, exit_code: i32, reason: &str) -> Result<()> {
        // SAFETY: the message outlives the call, and no list of processes means the whole job.
        let status = unsafe { (self.api.abort)(exit_code, c_string(reason).as_ptr(), null_mut(), 0) };
        self.api.check(status, Kind::Communication, "end the job")
    }

    /// Reads a value that must be of the type `kind`, and passes it to `take`.
    fn read<T>(&self, rank: u32, key: &str, kind: u16, take: impl FnOnce(&Data) -> T) -> Result<T> {
        let (process, mut found) = (pmix_proc { rank, ..self.own }, null_mut());
        // SAFETY: every pointer is live for the call.
        let status = unsafe { (self.api.get)(&process, c_string(key).as_ptr(), null(), 0, &mut found) };
        self.api.check(status, Kind::Communication, &format!("read {key}"))?;
        // SAFETY: on success `found` is null or a value from malloc that is now ours.
        let taken = unsafe {
            let taken = found.as_ref().filter(|value| value.r#type == kind).map(|value| take(&value.data));
            libc::free(found.cast());
            taken
        };
        taken.ok_or_else(|| Error::new(Kind::Communication, format!("PMIx gave {key} in an unexpected form")))
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).expect("the NULs are gone")
}
