//! The exchange area: memory that JavaScript and the binding both use, in place of arguments and results. Passing one of
//! those costs about as much as the call itself.

use std::cell::Cell;
use std::ptr::NonNull;

use napi::bindgen_prelude::*;
use napi_derive::napi;
use phyllo_kernels::span::{Span, Volatile};

use crate::elements::Elements;
use crate::error::guard;
use crate::view::View;
use crate::world::with_comm;

// The area holds the registers, the control words, a small outgoing batch and the inbox, in this order.
pub const REGISTERS: usize = 16;
const WORDS_AT: usize = 8 * REGISTERS;
const SMALL_BATCH_AT: usize = WORDS_AT + 32;
const INBOX_AT: usize = 384;
const AREA_BYTES: usize = 320 << 10;

/// The bits of `Word::PollMode`: take messages, and wait briefly for something to happen.
const POLL_RECEIVE: u32 = 1;
const POLL_SPIN: u32 = 2;

phyllo_kernels::typescript_constants!(
    "exchange",
    REGISTERS,
    WORDS_AT,
    SMALL_BATCH_AT,
    INBOX_AT,
    POLL_RECEIVE,
    POLL_SPIN
);

phyllo_kernels::coded_enum! {
    "exchange",
    /// The control words, each a u32.
    enum Word {
        PollMode,
        /// The result of `poll`: the bytes in the inbox, a multiple of 8, plus 1 if there has been any other event.
        Polled,
        /// The small batch's target PE and its bytes.
        Target,
        Length,
        /// The result of a submission: the KiB of messages that wait for credit, rounded up.
        BacklogKib,
    }
}

thread_local! {
    // Leaked, as JavaScript's views of it may outlive any world.
    static AREA: &'static [Cell<u64>] = Cell::from_mut(vec![0; AREA_BYTES / 8].leak()).as_slice_of_cells();
}

/// For scalars: JavaScript fills these before a call, and reads them as soon as a call or a task has finished.
#[inline]
pub fn registers() -> &'static [Cell<u64>; REGISTERS] {
    AREA.with(|area| area.first_chunk().expect("the area starts with the registers"))
}

#[inline]
fn area() -> Span<'static> {
    // SAFETY: the memory is leaked, and consists of cells.
    AREA.with(|area| unsafe { Span::from_raw(NonNull::from(*area).cast(), AREA_BYTES) })
}

#[inline]
fn word(area: Span<'_>, word: Word) -> &Volatile<u32> {
    &area.elements().expect("the area is aligned")[WORDS_AT / 4 + word as usize]
}

#[napi(ts_return_type = "ArrayBuffer")]
pub fn exchange_area() -> Result<View> {
    guard(|| View::new((), |()| Ok(area())))
}

/// Makes progress, and copies batches of messages to the inbox.
#[napi]
pub fn poll() -> Result<()> {
    with_comm(|comm| {
        let area = area();
        let (mode, inbox) = (word(area, Word::PollMode).get(), area.slice(INBOX_AT, AREA_BYTES - INBOX_AT)?);
        let (bytes, eventful) = comm.poll((mode & POLL_RECEIVE != 0).then_some(inbox), mode & POLL_SPIN != 0)?;
        word(area, Word::Polled).set(bytes as u32 | u32::from(eventful));
        Ok(())
    })
}

/// Sends the first `length` bytes on the message channel.
#[napi(ts_args_type = "pe: number, bytes: Uint8Array, length: number")]
pub fn submit(pe: u32, bytes: Elements, length: u32) -> Result<()> {
    send_batch(area(), pe, bytes.span(), 0, length)
}

/// Sends the small batch in the exchange area.
#[napi]
pub fn submit_small() -> Result<()> {
    let area = area();
    send_batch(area, word(area, Word::Target).get(), area, SMALL_BATCH_AT, word(area, Word::Length).get())
}

#[inline]
fn send_batch(area: Span<'_>, pe: u32, memory: Span<'_>, offset: usize, length: u32) -> Result<()> {
    with_comm(|comm| {
        let backlog = comm.submit(pe, memory.slice(offset, length as usize)?.into())?;
        word(area, Word::BacklogKib).set(backlog.div_ceil(1024) as u32);
        Ok(())
    })
}
