//! A batch for parts that are not all in reach: its entries go into a frame for each owner.

use bytemuck::Pod;

use super::access::Access;
use super::batch::Entries;
use super::frame::{self, BATCH, Header, MAX_DATA};
use super::kernel::{BLOCK, Update};
use super::with_width;
use crate::{DType, Result};

/// The entries that wait in all the buckets together, which keeps memory flat as the team grows.
const MAX_WAITING: usize = 1 << 20;
const MIN_CAPACITY: usize = 128;

/// The offset in the part and the position in the batch of each entry for one owner, in the batch's order.
type Bucket = Vec<(u64, usize)>;

pub async fn by_owner<'a>(entries: &'a Entries<'a>, access: &mut Access<'a>) -> Result<()> {
    let owners = entries.slice.array.parts().len();
    let capacity = entries.with_update(|update| Ok(frame_capacity(entries, &update)))?;
    let capacity = capacity.min((MAX_WAITING / owners).max(MIN_CAPACITY));
    // One call holds a part's lock for all of its entries there, so it must know them all first.
    let hoards = access.goes_part_by_part();
    let (mut buckets, mut full) = (vec![Bucket::new(); owners], Vec::new());
    let (mut offsets, mut parts) = (Vec::new(), Vec::new());
    for (first, len) in entries.blocks(BLOCK) {
        access.spend(len).await;
        entries.locate(first, &mut offsets, &mut parts)?;
        for (position, (&part, &offset)) in (first..).zip(parts.iter().zip(&offsets)) {
            let bucket = &mut buckets[part as usize];
            bucket.push((offset, position));
            if bucket.len() == capacity {
                full.push((part as usize, std::mem::replace(bucket, Bucket::with_capacity(capacity))));
            }
        }
        if !hoards {
            for (part, bucket) in full.drain(..) {
                perform(entries, access, part, &bucket).await?;
            }
        }
    }
    full.extend(buckets.into_iter().enumerate().filter(|(_, bucket)| !bucket.is_empty()));
    if !hoards {
        for (part, bucket) in &full {
            perform(entries, access, *part, bucket).await?;
        }
        return Ok(());
    }
    let mut by_part = vec![Vec::new(); owners];
    full.into_iter().for_each(|(part, bucket)| by_part[part].push(bucket));
    for (part, buckets) in by_part.into_iter().enumerate() {
        access.enter(part, buckets.len()).await?;
        for bucket in buckets {
            access.spend(bucket.len()).await;
            perform(entries, access, part, &bucket).await?;
        }
        access.leave();
    }
    Ok(())
}

/// Offsets travel in 4 bytes where they can.
fn offset_type(entries: &Entries<'_>) -> DType {
    if entries.slice.array.layout.len() <= 1 << 32 { DType::U32 } else { DType::U64 }
}

/// How many entries fit in a frame and in its answer.
fn frame_capacity(entries: &Entries<'_>, update: &Update<'_>) -> usize {
    let (width, [ops, operands, expected]) = (update.dtype.width(), varying(update).map(usize::from));
    MAX_DATA / width.max(offset_type(entries).width() + ops + (operands + expected) * width)
}

fn varying(update: &Update<'_>) -> [u8; 3] {
    [update.ops, update.operands, update.expected].map(|column| u8::from(column.stride != 0))
}

async fn perform<'a>(entries: &'a Entries<'a>, access: &mut Access<'a>, part: usize, bucket: &Bucket) -> Result<()> {
    let (frame, positions) = entries.with_update(|update| Ok(encode(entries, &update, part, bucket)))?;
    let receiver = move |answer: Vec<u8>| {
        entries.with_update(|update| with_width!(update.dtype.width(), T => scatter::<T>(&update, &positions, &answer)))
    };
    access.perform(part, frame, Box::new(receiver)).await
}

/// Returns the frame, and where the values in its answer belong.
fn encode(entries: &Entries<'_>, update: &Update<'_>, part: usize, bucket: &Bucket) -> (Vec<u8>, Vec<usize>) {
    let (width, offsets, each) = (update.dtype.width(), offset_type(entries), varying(update));
    let fetches = !update.results.is_empty();
    let header = Header {
        count: bucket.len() as u32,
        tolerance: update.tolerance,
        fetch: fetches.into(),
        offsets: offsets as u8,
        each,
        ..Header::new(&entries.slice.array, part, BATCH)
    };
    let mut frame = header.frame((bucket.len() + 1) * (offsets.width() + 1 + 2 * width));
    match offsets {
        DType::U32 => frame.extend(bucket.iter().flat_map(|entry| (entry.0 as u32).to_ne_bytes())),
        _ => frame.extend(bucket.iter().flat_map(|entry| entry.0.to_ne_bytes())),
    }
    let needed = fetches || each != [0; 3];
    let positions: Vec<usize> = if needed { bucket.iter().map(|entry| entry.1).collect() } else { Vec::new() };
    update.ops.gather(&positions, 1, &mut frame);
    update.operands.gather(&positions, width, &mut frame);
    update.expected.gather(&positions, width, &mut frame);
    (frame, if fetches { positions } else { Vec::new() })
}

fn scatter<T: Pod>(update: &Update<'_>, positions: &[usize], answer: &[u8]) -> Result<()> {
    if answer.len() != positions.len() * size_of::<T>() {
        return Err(frame::corrupt());
    }
    let results = update.results.cells::<T>()?;
    for (&position, bytes) in positions.iter().zip(answer.chunks_exact(size_of::<T>())) {
        results[position].set(bytemuck::pod_read_unaligned(bytes));
    }
    Ok(())
}
