//! Mutes the TCP provider's wake-up sockets while nobody sleeps.
//!
//! In libfabric 1.17, that provider writes a byte to a socket pair at each completion, unless one is unread, and
//! reads it back as soon as its epoll set reports it. The two calls cost a quarter of a round trip on loopback, and
//! serve only to wake a sleeper. A socket that the set does not report keeps its byte, so both calls stop. It is
//! reported again before any sleep, and so no wake-up is lost.

use std::os::fd::RawFd;

/// A member of an epoll set.
struct Member {
    set: RawFd,
    fd: RawFd,
    events: u32,
    data: u64,
}

#[derive(Default)]
pub struct Wakers {
    members: Vec<Member>,
    muted: bool,
}

impl Wakers {
    /// The socket pairs in the sets within `wait_fd`'s. They last as long as the endpoint, and so may this.
    pub fn find(wait_fd: RawFd) -> Wakers {
        let nested = members(wait_fd).into_iter().flat_map(|member| members(member.fd));
        Wakers { members: nested.filter(|member| is_unix_socket(member.fd)).collect(), muted: false }
    }

    #[inline]
    pub fn set_muted(&mut self, muted: bool) {
        if std::mem::replace(&mut self.muted, muted) == muted {
            return;
        }
        for member in &self.members {
            let mut event = libc::epoll_event { events: if muted { 0 } else { member.events }, u64: member.data };
            // SAFETY: the member gets back the data that the provider gave it. Changing a member allocates nothing,
            // so this cannot fail while both descriptors are open.
            unsafe { libc::epoll_ctl(member.set, libc::EPOLL_CTL_MOD, member.fd, &mut event) };
        }
    }
}

/// Empty for a descriptor that is no epoll set.
fn members(set: RawFd) -> Vec<Member> {
    let parse = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["tfd:", fd, "events:", events, "data:", data, ..] => Some(Member {
            set,
            fd: fd.parse().ok()?,
            events: u32::from_str_radix(events, 16).ok()?,
            data: u64::from_str_radix(data, 16).ok()?,
        }),
        _ => None,
    };
    std::fs::read_to_string(format!("/proc/self/fdinfo/{set}")).unwrap_or_default().lines().filter_map(parse).collect()
}

fn is_unix_socket(fd: RawFd) -> bool {
    let (mut family, mut length) = (0, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the option is one int, and the call fails for a descriptor that is no socket.
    let code =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_DOMAIN, (&raw mut family).cast(), &mut length) };
    code == 0 && family == libc::AF_UNIX
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
    use std::os::unix::net::UnixStream;

    use super::*;

    fn set_of(member: &impl AsRawFd, data: u64) -> OwnedFd {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: data };
        // SAFETY: the new descriptor has no other owner.
        unsafe {
            let set = libc::epoll_create1(0);
            assert_eq!(libc::epoll_ctl(set, libc::EPOLL_CTL_ADD, member.as_raw_fd(), &mut event), 0);
            OwnedFd::from_raw_fd(set)
        }
    }

    fn reported(set: &OwnedFd) -> Option<u64> {
        let mut event = libc::epoll_event { events: 0, u64: 0 };
        // SAFETY: there is room for one event.
        (unsafe { libc::epoll_wait(set.as_raw_fd(), &mut event, 1, 0) } == 1).then_some(event.u64)
    }

    #[test]
    fn a_byte_written_while_muted_is_reported_afterwards_as_it_would_have_been() {
        let (reader, mut writer) = UnixStream::pair().unwrap();
        let inner = set_of(&reader, 0xfedc_ba98_7654_3210);
        let outer = set_of(&inner, 1);
        let mut wakers = Wakers::find(outer.as_raw_fd());
        wakers.set_muted(true);
        writer.write_all(&[0]).unwrap();
        assert_eq!([reported(&outer), reported(&inner)], [None, None]);
        wakers.set_muted(false);
        assert_eq!([reported(&outer), reported(&inner)], [Some(1), Some(0xfedc_ba98_7654_3210)]);
    }
}
