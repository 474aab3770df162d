//! Loads libfabric, once, and never unloads it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use crate::environment::set_defaults;
use crate::error::{Error, ErrorKind, Result};
use crate::options::Options;
use crate::signals::SavedHandlers;
use crate::sys::*;

const EAGER_LIMIT: &str = "FI_OFI_RXM_EAGER_LIMIT";

type GetInfo = unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;

pub struct Library {
    pub getinfo: GetInfo,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    strerror: extern "C" fn(c_int) -> *const c_char,
    /// Such as "1.17".
    pub version: String,
    /// Whether `defaults` has set the eager limit, and not the user.
    pub raised_eager_limit: bool,
}

impl Library {
    /// libfabric reads its variables only once, so the first caller's job sizes the queues.
    pub fn get(options: &Options) -> Result<&'static Library> {
        static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
        LIBRARY.get_or_init(|| load(options)).as_ref().map_err(Error::clone)
    }

    pub fn describe(&self, code: c_int) -> String {
        // SAFETY: `fi_strerror` returns a static string for any code.
        unsafe { text((self.strerror)(code.abs())) }
    }

    #[cold]
    pub fn error(&self, kind: ErrorKind, call: &str, code: c_int) -> Error {
        Error::new(kind, format!("{call} failed: {}", self.describe(code)))
    }

    /// Turns a negative return code of `call` into an error.
    pub fn check(&self, kind: ErrorKind, call: &str, code: c_int) -> Result<()> {
        if code < 0 { Err(self.error(kind, call, code)) } else { Ok(()) }
    }
}

/// # Safety
/// `string` is null or a C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned() }
}

/// The variables that libfabric gets unless the user has set them.
fn defaults(options: &Options) -> Vec<(&'static str, String)> {
    // Over verbs, rxm asks for a completion queue of (send depth + receive depth) x peers, and some devices have
    // only 32,767 entries. The floor on peers leaves room for an elastic job to grow.
    let peers = options.peers.max(64);
    let depth = (16_000 / peers).clamp(16, 128);
    let id = format!("{:032x}", options.job);
    let uuid = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
    vec![
        ("FI_UNIVERSE_SIZE", peers.to_string()),
        ("FI_OFI_RXM_MSG_TX_SIZE", depth.to_string()),
        ("FI_OFI_RXM_MSG_RX_SIZE", depth.to_string()),
        // In microseconds. The default would make each first contact wait up to 10 ms.
        ("FI_OFI_RXM_CM_PROGRESS_INTERVAL", "1000".into()),
        // Over TCP, a longer send would wait for the receiver to ask for it. Only 1.17 reads this.
        (EAGER_LIMIT, options.longest_send.to_string()),
        // Only long-lived mappings are registered, and the cache would patch the process's allocator to watch them.
        ("FI_MR_CACHE_MAX_COUNT", "0".into()),
        ("FI_MR_CACHE_MONITOR", "disabled".into()),
        ("FI_PSM3_UUID", uuid.clone()),
        ("FI_OPX_UUID", uuid),
        ("IPATH_NO_BACKTRACE", "1".into()),
    ]
}

fn load(options: &Options) -> Result<Library> {
    let _handlers = SavedHandlers::save();
    let raised_eager_limit = std::env::var_os(EAGER_LIMIT).is_none();
    set_defaults(&defaults(options));
    // SAFETY: the name is a C string, and the library's constructors are trusted.
    let handle = unsafe { libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
    if handle.is_null() {
        // SAFETY: `dlerror` returns null or a C string.
        let cause = unsafe { text(libc::dlerror()) };
        return Err(Error::unusable(format!(
            "could not load libfabric ({cause}). Install version 1.17 or later (Debian: libfabric1), \
             or add its folder to LD_LIBRARY_PATH"
        )));
    }
    // SAFETY: each symbol is taken at the version whose signature and structs `sys` declares.
    unsafe {
        let number = symbol::<extern "C" fn() -> u32>(handle, c"fi_version", c"FABRIC_1.0")?();
        let version = format!("{}.{}", number >> 16, number & 0xffff);
        if number < API_VERSION {
            return Err(Error::unusable(format!("libfabric {version} is too old: 1.17 or later is needed")));
        }
        if number >> 16 >= 2 {
            // Version 2 crashes in `rxm_close_conn` if a peer dies between a send's segments, so none is segmented.
            set_defaults(&[("FI_OFI_RXM_SAR_LIMIT", "0".into())]);
        }
        Ok(Library {
            getinfo: symbol(handle, c"fi_getinfo", c"FABRIC_1.3")?,
            dupinfo: symbol(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
            freeinfo: symbol(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
            fabric: symbol(handle, c"fi_fabric", c"FABRIC_1.1")?,
            strerror: symbol(handle, c"fi_strerror", c"FABRIC_1.0")?,
            version,
            raised_eager_limit,
        })
    }
}

/// # Safety
/// `handle` is an open library, and `F` the type of that function.
unsafe fn symbol<F>(handle: *mut c_void, name: &CStr, version: &CStr) -> Result<F> {
    // SAFETY: the caller's promise.
    let address = unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) };
    if address.is_null() {
        return Err(Error::unusable(format!("libfabric.so.1 has no {name:?} of version {version:?}")));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_fit_a_small_device_up_to_a_thousand_peers() {
        for peers in [1, 2, 64, 125, 126, 500, 1000] {
            let variables = defaults(&Options { peers, ..Options::default() });
            let [universe, send, receive] = [0, 1, 2].map(|index| variables[index].1.parse::<usize>().unwrap());
            assert!(universe >= peers && (send + receive) * universe <= 32_767, "{peers} peers");
        }
    }
}
