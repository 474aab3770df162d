//! Opening and closing the one world of this process.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::time::Duration;

use napi::bindgen_prelude::*;
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi_derive::napi;
use phyllo_core::bail;
use phyllo_core::comm::Comm;
use phyllo_core::memory::heap::HeapSettings;
use phyllo_core::transport::TransportSetting;
use phyllo_core::transport::ofi::FabricSettings;
use phyllo_core::world::{Mapped, Prepared, Settings, World};

use crate::elements::Elements;
use crate::error::guard;

#[derive(Default)]
enum Stage {
    #[default]
    Closed,
    Prepared(Box<Prepared>),
    Mapped(Box<Mapped>),
    Open(World),
}

thread_local! {
    // Never dropped: a process that exits must not wait for the progress thread.
    static STAGE: ManuallyDrop<RefCell<Stage>> = const { ManuallyDrop::new(RefCell::new(Stage::Closed)) };
}

fn copy_all(arrays: &[Elements]) -> Vec<Vec<u8>> {
    arrays.iter().map(|array| array.span().to_vec()).collect()
}

fn replace_stage(next: Stage) -> Stage {
    STAGE.with(|stage| stage.replace(next))
}

/// Runs an exported function's body on the open world.
#[inline]
pub fn with_world<T>(body: impl FnOnce(&World) -> phyllo_core::Result<T>) -> Result<T> {
    guard(|| {
        STAGE.with(|stage| match &*stage.borrow() {
            Stage::Open(world) => body(world),
            _ => bail!(Runtime, "the world has been shut down"),
        })
    })
}

#[inline]
pub fn with_comm<T>(body: impl FnOnce(&Rc<Comm>) -> phyllo_core::Result<T>) -> Result<T> {
    with_world(|world| body(&world.comm))
}

#[napi(object)]
pub struct WorldSettings {
    pub pe: u32,
    pub size: u32,
    pub transport: String,
    pub provider: Option<String>,
    pub domain: Option<String>,
    pub interface: Option<String>,
    pub heap_size: f64,
    pub static_heap: bool,
    pub heartbeat_timeout_ms: f64,
    pub survivable: bool,
}

/// Makes the heap, and returns what the other PEs need to find it.
#[napi]
pub fn world_prepare(settings: WorldSettings) -> Result<Uint8Array> {
    guard(|| {
        if !STAGE.with(|stage| matches!(*stage.borrow(), Stage::Closed)) {
            bail!(Configuration, "this process has a world open already");
        }
        let prepared = Prepared::new(Settings {
            pe: settings.pe,
            size: settings.size,
            transport: match settings.transport.as_str() {
                "auto" => TransportSetting::Auto,
                "shm" => TransportSetting::Shm,
                "fabric" => TransportSetting::Fabric,
                other => bail!(Configuration, "{other:?} is not a transport"),
            },
            fabric: FabricSettings {
                provider: settings.provider,
                domain: settings.domain,
                interface: settings.interface,
                heartbeat_timeout: Duration::from_millis(settings.heartbeat_timeout_ms.min(1e12) as u64),
            },
            heap: HeapSettings { size: (settings.heap_size as usize).min(1 << 53), fixed: settings.static_heap },
            survivable: settings.survivable,
        })?;
        let info = prepared.info().to_vec();
        replace_stage(Stage::Prepared(Box::new(prepared)));
        Ok(info.into())
    })
}

#[napi(object)]
pub struct Meeting {
    /// For each PE, the lowest PE of its host.
    pub leaders: Vec<u32>,
    /// Whether PEs outnumber the cores that they share.
    pub oversubscribed: bool,
    /// This PE's address on the fabric, if the job uses one.
    pub address: Option<Uint8Array>,
    pub provider: Option<String>,
}

/// Maps the local peers' heaps, and opens the fabric if the job needs it.
#[napi(ts_args_type = "infos: Uint8Array[]")]
pub fn world_meet(infos: Vec<Elements>) -> Result<Meeting> {
    guard(|| {
        let Stage::Prepared(prepared) = replace_stage(Stage::Closed) else {
            bail!(Runtime, "the world was closed while it opened");
        };
        let mapped = prepared.map_peers(&copy_all(&infos))?;
        let (leaders, oversubscribed) = (mapped.host().leaders.clone(), mapped.host().oversubscribed);
        let meeting =
            Meeting { leaders, oversubscribed, address: mapped.address().map(Into::into), provider: mapped.provider() };
        replace_stage(Stage::Mapped(Box::new(mapped)));
        Ok(meeting)
    })
}

/// The progress thread calls `wake` when a sleeping JavaScript thread has work.
#[napi(ts_args_type = "addresses: Uint8Array[], wake: () => void")]
pub fn world_start(addresses: Vec<Elements>, wake: Function<(), ()>) -> Result<()> {
    let wake = wake.build_threadsafe_function().weak::<true>().build()?;
    guard(|| {
        let Stage::Mapped(mapped) = replace_stage(Stage::Closed) else {
            bail!(Runtime, "the world was closed while it opened");
        };
        let wake = Box::new(move || _ = wake.call((), ThreadsafeFunctionCallMode::NonBlocking));
        let world = mapped.start(&copy_all(&addresses), wake)?;
        replace_stage(Stage::Open(world));
        Ok(())
    })
}

/// From here on a peer that goes is no failure.
#[napi]
pub fn world_finish() -> Result<()> {
    with_comm(|comm| {
        comm.mark_finishing();
        Ok(())
    })
}

/// Waits for no peer. Does nothing if no world is open.
#[napi]
pub fn world_close() -> Result<()> {
    guard(|| {
        if let Stage::Open(world) = replace_stage(Stage::Closed) {
            world.close();
        }
        Ok(())
    })
}

#[napi(object)]
pub struct WorldCounts {
    pub frames_sent: f64,
    pub bytes_sent: f64,
    pub heap_bytes: f64,
}

#[napi]
pub fn world_counts() -> Result<WorldCounts> {
    with_comm(|comm| {
        let traffic = comm.queues().traffic;
        let heap_bytes = comm.heap.used() as f64;
        Ok(WorldCounts { frames_sent: traffic.frames as f64, bytes_sent: traffic.bytes as f64, heap_bytes })
    })
}
