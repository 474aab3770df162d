//! Two real endpoints in one process, on loopback and on shared memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use phyllo_fabric::*;

const PROVIDERS: [&str; 2] = ["tcp;ofi_rxm", "shm"];
const SIZE: usize = 1 << 20;

fn options(provider: &str) -> Options {
    Options { provider: Some(provider.into()), peers: 2, one_host: true, ..Options::default() }
}

struct Pair {
    near: Endpoint,
    far: Endpoint,
    peer: Peer,
    local: Registration,
    remote: Registration,
    arrived: Vec<Completion>,
}

impl Pair {
    fn open(provider: &str) -> Pair {
        let [mut near, mut far] = [(); 2].map(|()| Endpoint::open(&options(provider)).unwrap());
        let peer = near.insert(far.address()).unwrap();
        let local = near.register(Pages::new(SIZE).unwrap(), Access::Local).unwrap();
        let remote = far.register(Pages::new(SIZE).unwrap(), Access::Remote).unwrap();
        Pair { near, far, peer, local, remote, arrived: Vec::new() }
    }

    fn at(&self, offset: u64) -> Target {
        Target { peer: self.peer, remote: self.remote.remote_key(), offset }
    }

    fn run(&mut self, operation: Operation<'_>) -> Result<u64> {
        let (deadline, mut posted, mut done) = (Instant::now() + Duration::from_secs(20), false, Vec::new());
        while done.is_empty() {
            assert!(Instant::now() < deadline, "the operation never completed");
            posted = posted || self.near.post(operation, 7)?;
            self.far.poll(&mut self.arrived)?;
            self.near.poll(&mut done)?;
        }
        assert_eq!(done[0].id, 7);
        done.remove(0).result
    }
}

fn contents(memory: &Registration, offset: usize, length: usize) -> Vec<u8> {
    // SAFETY: the tests look at memory only while no operation on it is in flight.
    (unsafe { memory.bytes().as_ref() })[offset..][..length].to_vec()
}

fn fill(memory: &Registration, bytes: &[u8]) {
    // SAFETY: as in `contents`.
    (unsafe { memory.bytes().as_mut() })[..bytes.len()].copy_from_slice(bytes);
}

#[test]
fn a_completed_write_is_visible_and_reads_back() {
    for provider in PROVIDERS {
        let mut pair = Pair::open(provider);
        let local = pair.local.clone();
        for length in [1, 8, 5000, SIZE / 2] {
            let pattern: Vec<u8> = (0..length).map(|index| (index * 31 + length) as u8).collect();
            fill(&local, &pattern);
            pair.run(Operation::Write(pair.at(3), local.slice(0..length))).unwrap();
            assert!(contents(&pair.remote, 3, length) == pattern, "{provider}, {length} bytes");
            pair.run(Operation::Read(pair.at(3), local.slice(SIZE / 2..SIZE / 2 + length))).unwrap();
            assert!(contents(&local, SIZE / 2, length) == pattern, "{provider}, {length} bytes");
        }
    }
}

#[test]
fn atomics_give_the_previous_value() {
    use AtomicOp::*;
    for provider in PROVIDERS {
        let mut pair = Pair::open(provider);
        let steps =
            [(Swap, 5, 0), (Add, 2, 5), (CompareExchange, 9, 7), (Min, 0xffff, 9), (Xor, 1, 0xffff), (Load, 0, 0xfffe)];
        for (op, operand, previous) in steps {
            assert!(pair.near.supports(op, AtomicType::I16));
            let atomic = Atomic { op, element: AtomicType::I16, operand, expected: 7 };
            assert_eq!(pair.run(Operation::Atomic(pair.at(2), atomic)), Ok(previous), "{provider}, {op:?}");
        }
        assert!(!pair.near.supports(Xor, AtomicType::F64));
    }
}

#[test]
fn a_send_fills_a_posted_buffer() {
    for provider in PROVIDERS {
        let mut pair = Pair::open(provider);
        let local = pair.local.clone();
        assert_eq!(pair.far.post(Operation::Receive(pair.remote.slice(0..100)), 3), Ok(true));
        fill(&local, b"hello");
        pair.run(Operation::Send(pair.peer, local.slice(0..5))).unwrap();
        pair.run(Operation::Read(pair.at(0), local.slice(8..9))).unwrap();
        assert_eq!((pair.arrived[0].id, &pair.arrived[0].result), (3, &Ok(5)));
        assert_eq!(contents(&pair.remote, 0, 5), b"hello");
    }
}

#[test]
fn a_signal_reaches_its_target_after_the_bytes() {
    let mut pair = Pair::open(PROVIDERS[0]);
    assert!(pair.near.has_signals());
    let (local, pattern) = (pair.local.clone(), vec![7; SIZE / 2]);
    fill(&local, &pattern);
    pair.run(Operation::Signal(pair.at(0), local.slice(0..SIZE / 2), u64::MAX - 1)).unwrap();
    pair.run(Operation::Read(pair.at(0), local.slice(SIZE - 1..SIZE))).unwrap();
    assert_eq!((pair.arrived[0].id, &pair.arrived[0].result), (phyllo_fabric::SIGNAL, &Ok(u64::MAX - 1)));
    assert!(contents(&pair.remote, 0, SIZE / 2) == pattern);
}

#[test]
fn a_wrong_key_is_an_error_and_keys_differ() {
    let mut pair = Pair::open(PROVIDERS[0]);
    let other = pair.far.register(Pages::new(8).unwrap(), Access::Remote).unwrap();
    assert!(other.remote_key().key.abs_diff(pair.remote.remote_key().key) > 1 << 16);
    let mut target = pair.at(0);
    target.remote.key ^= 1;
    let load = Atomic { op: AtomicOp::Load, element: AtomicType::U64, operand: 0, expected: 0 };
    assert_eq!(pair.run(Operation::Atomic(target, load)).unwrap_err().kind, ErrorKind::Transfer);
}

#[test]
fn memory_outlives_its_operations_and_no_longer() {
    let mut endpoint = Endpoint::open(&options(PROVIDERS[0])).unwrap();
    let [posted, idle] = [(); 2].map(|()| Pages::new(64).unwrap());
    let registrations = [&posted, &idle].map(|pages| endpoint.register(pages.clone(), Access::Remote).unwrap());
    assert_eq!(endpoint.post(Operation::Receive(registrations[0].slice(0..64)), 0), Ok(true));
    std::thread::spawn(move || drop(registrations)).join().unwrap();
    endpoint.collect();
    assert!(Arc::strong_count(&posted) > 1 && Arc::strong_count(&idle) == 1);
    drop(endpoint);
    assert_eq!(Arc::strong_count(&posted), 1);
}

#[test]
fn tcp_stays_on_loopback_and_has_a_descriptor() {
    let mut endpoint = Endpoint::open(&Options { provider: None, ..options("") }).unwrap();
    assert_eq!(endpoint.provider().name, "tcp;ofi_rxm");
    assert_eq!(endpoint.provider().ip, Some([127, 0, 0, 1].into()));
    endpoint.poll(&mut Vec::new()).unwrap();
    assert!(matches!(endpoint.prepare_wait(), Wait::Readable(_)));
}

#[test]
fn shm_works_on_without_its_file_and_installs_no_handler() {
    let mut pair = Pair::open("shm");
    let local = pair.local.clone();
    pair.run(Operation::Write(pair.at(0), local.slice(0..8))).unwrap();
    let name = String::from_utf8_lossy(&pair.far.address()["fi_shm://".len()..]).trim_end_matches('\0').to_owned();
    let file = std::path::Path::new("/dev/shm").join(name);
    assert!(file.exists());
    pair.far.remove_file();
    assert!(!file.exists());
    pair.run(Operation::Write(pair.at(0), local.slice(0..8))).unwrap();

    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap().trim();
    assert_eq!(u64::from_str_radix(caught, 16).unwrap() & (1 << (libc::SIGTERM - 1)), 0);
}

#[test]
fn a_refusal_gives_the_reason_and_the_usable_providers() {
    let refusal = |options: Options| Endpoint::open(&options).err().unwrap().message;
    let tcp = || options(PROVIDERS[0]);
    for (options, reason) in [
        (options("bogus"), "provider \"bogus\": it is not built in"),
        (Options { domain: Some("bogus0".into()), ..tcp() }, "no domain \"bogus0\""),
        (Options { interface: Some("bogus0".into()), ..tcp() }, "no interface \"bogus0\""),
        (Options { one_host: false, ..options("shm") }, "only within one host"),
    ] {
        let message = refusal(options);
        let (cause, usable) = message.split_once("Usable providers:").unwrap();
        assert!(cause.contains(reason), "{message}");
        assert!(
            usable.contains("\"tcp;ofi_rxm\"") && usable.contains("\"shm\"") && !usable.contains("sockets"),
            "{message}"
        );
    }
}
