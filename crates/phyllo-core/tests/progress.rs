//! Slow services and wakers, on whole worlds in one process. The test's thread is every PE's main thread.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use phyllo_core::comm::{Replies, Reply, Service, Step, WaitMode, port};
use phyllo_core::memory::heap::HeapSettings;
use phyllo_core::memory::host::PeerInfo;
use phyllo_core::transport::ofi::FabricSettings;
use phyllo_core::transport::{Tag, TransportSetting};
use phyllo_core::world::{Prepared, Settings, World};
use phyllo_core::{Kind, Result};
use phyllo_kernels::span::Span;

const SLOW: u8 = 200;
const QUICK: u8 = 201;
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(600);
/// Only a test that fails waits this long.
const DEADLINE: Duration = Duration::from_secs(20);
const NO_BUFFERS: [Span<'static>; 4] = [Span::EMPTY; 4];

struct Job {
    pes: Vec<World>,
    /// Gets the number of each PE that its progress thread wakes.
    woken: Receiver<u32>,
}

impl Job {
    /// Takes the host on which each PE believes itself to be. Hosts reach each other over TCP on loopback.
    fn start(hosts: &[u64]) -> Job {
        let size = hosts.len() as u32;
        let settings = |pe| Settings {
            pe,
            size,
            transport: TransportSetting::Auto,
            fabric: FabricSettings {
                provider: Some("tcp;ofi_rxm".into()),
                domain: None,
                interface: Some("lo".into()),
                heartbeat_timeout: HEARTBEAT_TIMEOUT,
            },
            heap: HeapSettings { size: 0, fixed: false },
            survivable: true,
        };
        let prepared: Vec<_> = (0..size).map(|pe| Prepared::new(settings(pe)).unwrap()).collect();
        let mut infos: Vec<PeerInfo> = prepared.iter().map(|pe| bytemuck::pod_read_unaligned(pe.info())).collect();
        infos.iter_mut().zip(hosts).for_each(|(info, &host)| info.host = host);
        let infos: Vec<_> = infos.iter().map(|info| bytemuck::bytes_of(info).to_vec()).collect();
        let mapped: Vec<_> = prepared.into_iter().map(|pe| pe.map_peers(&infos).unwrap()).collect();
        let addresses: Vec<_> = mapped.iter().filter_map(|pe| pe.address()).collect();
        let (wake, woken) = channel();
        let pes = (0..).zip(mapped).map(|(pe, mapped)| {
            let wake = wake.clone();
            mapped.start(&addresses, Box::new(move || _ = wake.send(pe))).unwrap()
        });
        Job { pes: pes.collect(), woken }
    }

    fn request(&self, from: usize, to: u32, port: u8, byte: u8) -> Reply {
        self.pes[from].comm.request(to, port, &[byte]).unwrap().1
    }

    /// Makes progress on every PE until `ready` gives a value.
    fn until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(value) = ready() {
                return value;
            }
            assert!(start.elapsed() < DEADLINE, "waited in vain");
            self.pes.iter().for_each(|pe| _ = pe.comm.progress());
            std::thread::yield_now();
        }
    }

    fn answer(&self, reply: Reply) -> Vec<u8> {
        self.until(|| reply.take().unwrap())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.pes.iter().for_each(|pe| pe.comm.mark_finishing());
        self.pes.drain(..).for_each(World::close);
    }
}

/// Logs each request's byte, and answers with it.
struct Echo {
    log: Arc<Mutex<Vec<u8>>>,
    /// The first request says that it has begun, and then blocks until it is told to go on.
    block: Option<(Sender<()>, Receiver<()>)>,
}

impl Service for Echo {
    fn serve(&mut self, source: u32, tag: Tag, body: &[u8], replies: &mut Replies) -> Result<()> {
        if let Some((began, go_on)) = self.block.take() {
            began.send(()).unwrap();
            go_on.recv_timeout(DEADLINE).unwrap();
        }
        self.log.lock().push(body[0]);
        replies.answer(source, tag, body.to_vec());
        Ok(())
    }
}

fn a_slow_service_holds_up_only_its_port_and_its_sender(apart: bool) {
    let job = Job::start(if apart { &[0, 1, 2] } else { &[0; 3] });
    let (log, (begin, began), (go_on, goes_on)) = (Arc::new(Mutex::new(Vec::new())), channel(), channel());
    let server = &job.pes[1].comm;
    server.queues().add_service(SLOW, Echo { log: log.clone(), block: Some((begin, goes_on)) });
    server.queues().add_service(QUICK, Echo { log: log.clone(), block: None });
    job.pes[2].comm.queues().add_service(QUICK, Echo { log: Arc::default(), block: None });

    // This thread makes no progress here, so it is PE 1's progress thread that blocks in the service.
    let held = [job.request(0, 1, SLOW, 1), job.request(0, 1, QUICK, 2), job.request(0, 1, SLOW, 3)];
    began.recv_timeout(DEADLINE).unwrap();
    if apart {
        std::thread::sleep(2 * HEARTBEAT_TIMEOUT);
        assert_eq!(job.pes.iter().find_map(|pe| pe.comm.queues().failure().cloned()), None);
    }

    let tag = Tag { port: port::MAILBOX, context: 7, step: 0 };
    server.post(0, tag, &[10]).unwrap();
    assert_eq!(job.until(|| job.pes[0].comm.queues().mailbox.take(1, tag)), [10]);
    assert_eq!(job.answer(job.request(1, 2, QUICK, 11)), [11]);
    assert_eq!(job.answer(job.request(2, 1, QUICK, 12)), [12]);
    job.pes[0].comm.submit(1, (&[13; 8]).into()).unwrap();
    job.until(|| server.queues().has_messages().then_some(()));
    let second_sender = job.request(2, 1, SLOW, 14);
    server.progress();
    assert_eq!(*log.lock(), [12]);

    go_on.send(()).unwrap();
    assert_eq!(held.map(|reply| job.answer(reply)), [[1], [2], [3]]);
    assert_eq!(job.answer(second_sender), [14]);
    assert_eq!(log.lock().iter().copied().filter(|&byte| byte < 10).collect::<Vec<_>>(), [1, 2, 3]);
}

#[test]
fn a_slow_service_stops_no_other_traffic_on_one_host() {
    a_slow_service_holds_up_only_its_port_and_its_sender(false);
}

#[test]
fn a_slow_service_stops_no_other_traffic_or_heartbeat_between_hosts() {
    a_slow_service_holds_up_only_its_port_and_its_sender(true);
}

#[test]
fn a_local_peer_that_fails_is_reported_with_its_cause_however_many_frames_came_first() {
    let mut job = Job::start(&[0, 0, 1]);
    // PE 2 passes no notice on, so PE 1 has only the one in its ring.
    job.pes[2].comm.mark_finishing();
    let ((begin, began), (go_on, goes_on)) = (channel(), channel());
    job.pes[1].comm.queues().add_service(SLOW, Echo { log: Arc::default(), block: Some((begin, goes_on)) });
    job.request(1, 1, SLOW, 1);
    began.recv_timeout(DEADLINE).unwrap();
    (0..250).for_each(|_| job.pes[0].comm.post(1, Tag::default(), &[]).unwrap());
    job.request(0, 0, QUICK, 2);
    assert_eq!(job.woken.recv_timeout(DEADLINE), Ok(0));
    job.pes.remove(0).close();

    go_on.send(()).unwrap();
    assert_eq!(job.woken.recv_timeout(DEADLINE), Ok(1));
    let failure = job.pes[0].comm.queues().failure().cloned().unwrap();
    assert!(failure.message.contains("unknown port"), "{failure}");
}

#[test]
fn a_service_that_panics_or_does_not_exist_fails_the_job() {
    for (port, kind) in [(QUICK, Kind::Runtime), (SLOW, Kind::Communication)] {
        let job = Job::start(&[0]);
        let comm = &job.pes[0].comm;
        comm.queues().add_service(QUICK, Echo { log: Arc::default(), block: None });
        // `Echo` indexes the empty body.
        comm.request(0, port, &[]).unwrap();
        assert_eq!(job.until(|| comm.queues().failure().map(|failure| failure.kind)), kind);
    }
}

#[test]
fn a_read_on_another_thread_wakes_its_task_and_a_sleeping_pe() {
    for (mode, waiting) in [(WaitMode::NoWait, Step::Waiting), (WaitMode::Park, Step::Parked)] {
        let job = Job::start(&[0]);
        let World { comm, executor, .. } = &job.pes[0];
        let ((mut reader, mut writer), owner) = (std::io::pipe().unwrap(), comm.clone());
        let read = move || {
            let mut text = String::new();
            reader.read_to_string(&mut text).unwrap();
            Ok(text)
        };
        let task = async move {
            let text = owner.spawn_blocking(read).await?;
            owner.with_buffers(|[output, ..]| output.write(0, &text))
        };
        let id = executor.spawn(task, WaitMode::NoWait, NO_BUFFERS).unwrap();
        comm.poll(None, false).unwrap();
        assert_eq!(executor.step(id, mode, NO_BUFFERS), Ok(waiting));
        assert!(comm.sleep(true));
        assert!(job.woken.recv_timeout(Duration::from_millis(30)).is_err());
        assert_eq!(executor.take_woken(), None);

        writer.write_all(b"data").unwrap();
        drop(writer);
        assert_eq!(job.woken.recv_timeout(DEADLINE), Ok(0));
        assert_eq!(executor.take_woken(), (mode == WaitMode::Park).then_some(id));
        let mut output = [0u8; 4];
        assert_eq!(executor.step(id, mode, [Span::of(&mut output); 4]), Ok(Step::Done));
        assert_eq!(&output, b"data");
    }
}

#[test]
fn a_task_is_parked_until_a_frame_of_its_context_comes_unless_it_tests_more() {
    let job = Job::start(&[0]);
    let World { comm, executor, .. } = &job.pes[0];
    let tag = |context| Tag { port: port::MAILBOX, context, step: 0 };
    let (owner, other) = (comm.clone(), comm.clone());
    let parks = async move { owner.until_delivered(7, || Ok(owner.queues().mailbox.take(0, tag(7)).map(drop))).await };
    let parks = executor.spawn(parks, WaitMode::NoWait, NO_BUFFERS).unwrap();
    let polls = executor.spawn(async move { other.until(|| Ok(None)).await }, WaitMode::NoWait, NO_BUFFERS).unwrap();
    let step = |id| executor.step(id, WaitMode::Park, NO_BUFFERS).unwrap();
    assert_eq!([step(parks), step(polls)], [Step::Parked, Step::Waiting]);

    comm.post(0, tag(8), &[]).unwrap();
    job.until(|| (comm.queues().mailbox.entries() == 1).then_some(()));
    assert_eq!(executor.take_woken(), None);
    comm.post(0, tag(7), &[]).unwrap();
    assert_eq!(job.until(|| executor.take_woken()), parks);
    assert_eq!((step(parks), executor.take_woken()), (Step::Done, None));
    comm.queues().mailbox.forget(8);
    assert_eq!(comm.queues().mailbox.entries(), 0);
}
