//! A PMIx client, for Open MPI's mpirun and `srun --mpi=pmix`.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::{Error, Kind, Result, bail};

const LIBRARY: &str = "libpmix.so.2";
const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_UINT32: u16 = 14;
const TYPE_BYTE_OBJECT: u16 = 27;

#[repr(C)]
#[derive(Clone, Copy)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct ByteObject {
    start: *mut u8,
    length: usize,
}

#[repr(C)]
union Data {
    flag: bool,
    uint32: u32,
    bytes: ByteObject,
    /// Stands for the largest member of the C union.
    widest: [usize; 3],
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

struct Api {
    init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *mut Proc, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> c_int,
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
        if status == 0 {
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
    own: Proc,
    size: u32,
}

impl Client {
    pub fn connect() -> Result<Client> {
        let api = Api::load().map_err(|error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            let advice = "Install PMIx (libpmix2 on Debian), or add the launcher's copy to LD_LIBRARY_PATH.";
            Error::new(Kind::Configuration, format!("this launcher needs {LIBRARY}: {cause}. {advice}"))
        })?;
        let mut own = Proc { namespace: [0; 256], rank: 0 };
        // SAFETY: `own` is writable, and there are no directives.
        let status = unsafe { (api.init)(&mut own, null_mut(), 0) };
        api.check(status, Kind::Configuration, "reach the launcher")?;
        let mut client = Client { api, own, size: 0 };
        // SAFETY: `get` has checked the value's type.
        client.size = client.get(RANK_WILDCARD, c"pmix.job.size", TYPE_UINT32, |data| unsafe { data.uint32 })?;
        Ok(client)
    }

    pub fn rank(&self) -> u32 {
        self.own.rank
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    /// Collective. Each call needs a `round` of its own, as PMIx caches what it has read.
    pub fn allgather(&self, round: u32, card: &[u8]) -> Result<Vec<Vec<u8>>> {
        let key = CString::new(format!("phyllo.card.{round}")).expect("the key has no NUL");
        // PMIx has no empty byte objects, so each carries one byte more.
        let mut padded = [card, &[0]].concat();
        let bytes = ByteObject { start: padded.as_mut_ptr(), length: padded.len() };
        let mut value = Value { kind: TYPE_BYTE_OBJECT, data: Data { bytes } };
        // SAFETY: PMIx_Put copies the key and the bytes before it returns.
        let status = unsafe { (self.api.put)(SCOPE_GLOBAL, key.as_ptr(), &mut value) };
        self.api.check(status, Kind::Communication, "publish this PE's address")?;
        // SAFETY: it takes no arguments.
        self.api.check(unsafe { (self.api.commit)() }, Kind::Communication, "publish this PE's address")?;
        self.fence(true)?;
        let take = |data: &Data| {
            // SAFETY: `get` has checked the type. The bytes are ours, from malloc, and are freed once copied.
            unsafe {
                let ByteObject { start, length } = data.bytes;
                let card = if length > 1 { std::slice::from_raw_parts(start, length - 1).to_vec() } else { Vec::new() };
                libc::free(start.cast());
                card
            }
        };
        (0..self.size).map(|rank| self.get(rank, &key, TYPE_BYTE_OBJECT, take)).collect()
    }

    /// Collective. With `collect`, the launcher's daemons also exchange all that has been put.
    pub fn fence(&self, collect: bool) -> Result<()> {
        let name = b"pmix.collect";
        let mut info =
            Info { key: [0; 512], flags: 0, value: Value { kind: TYPE_BOOL, data: Data { widest: [0; 3] } } };
        info.key[..name.len()].copy_from_slice(name);
        info.value.data.flag = collect;
        // SAFETY: no list of processes means the whole job, and `info` is one whole directive.
        let status = unsafe { (self.api.fence)(null(), 0, &info, 1) };
        self.api.check(status, Kind::Network, "meet the other PEs")
    }

    pub fn finalize(&self) -> Result<()> {
        // SAFETY: there are no directives.
        self.api.check(unsafe { (self.api.finalize)(null(), 0) }, Kind::Communication, "leave the job")
    }

    /// Asks the launcher to end every PE.
    pub fn abort(&self, exit_code: i32, reason: &str) -> Result<()> {
        let reason = CString::new(reason.replace('\0', " ")).expect("the NULs are gone");
        // SAFETY: the message outlives the call, and no list of processes means the whole job.
        let status = unsafe { (self.api.abort)(exit_code, reason.as_ptr(), null_mut(), 0) };
        self.api.check(status, Kind::Communication, "end the job")
    }

    fn get<T>(&self, rank: u32, key: &CStr, kind: u16, take: impl FnOnce(&Data) -> T) -> Result<T> {
        let name = key.to_string_lossy();
        let mut found = null_mut();
        // SAFETY: every pointer is live for the call.
        let status = unsafe { (self.api.get)(&Proc { rank, ..self.own }, key.as_ptr(), null(), 0, &mut found) };
        self.api.check(status, Kind::Communication, &format!("read {name}"))?;
        // SAFETY: on success `found` is null or a value from malloc that is now ours.
        let taken = unsafe {
            let taken = found.as_ref().filter(|value| value.kind == kind).map(|value| take(&value.data));
            libc::free(found.cast());
            taken
        };
        let Some(taken) = taken else { bail!(Communication, "PMIx gave {name} in an unexpected form") };
        Ok(taken)
    }
}
