//! The host's network interfaces.

use std::net::IpAddr;

use crate::library::text;

/// # Safety
/// `address` is null or a socket address.
pub unsafe fn ip_of(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the family says which struct lies there.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            libc::AF_INET => Some((*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into()),
            libc::AF_INET6 => Some((*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into()),
            _ => None,
        }
    }
}

/// Every address, with the name of its interface.
pub fn addresses() -> Vec<(String, IpAddr)> {
    let mut found = Vec::new();
    let mut head = std::ptr::null_mut();
    // SAFETY: the list is read only between the two calls.
    unsafe {
        if libc::getifaddrs(&mut head) == 0 {
            for entry in std::iter::successors(head.as_ref(), |entry| entry.ifa_next.as_ref()) {
                found.extend(ip_of(entry.ifa_addr).map(|ip| (text(entry.ifa_name), ip)));
            }
            libc::freeifaddrs(head);
        }
    }
    found
}

/// The interface of the default route.
pub fn default_route() -> Option<String> {
    std::fs::read_to_string("/proc/net/route").ok()?.lines().find_map(|line| {
        let mut columns = line.split_whitespace();
        let name = columns.next()?;
        (columns.next()? == "00000000").then(|| name.to_owned())
    })
}
