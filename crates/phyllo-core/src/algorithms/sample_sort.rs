//! Sample sort, with the array itself as the place where the PEs exchange their elements.
//!
//! 1. The PEs allgather a sample, which cuts the keys into buckets that mostly fit the cache.
//! 2. Each PE partitions its elements into those buckets, in private memory.
//! 3. A scan and an allreduce of the buckets' lengths say where each PE's piece of each bucket belongs. It puts it there.
//! 4. Each PE sorts an equal share of the buckets, wherever they lie.
//!
//! With n elements on P PEs, each does O(n/P) work for evenly spread keys, in O(log P) rounds of collectives. An element
//! crosses the network once if its bucket lies on the PE that sorts it, and otherwise up to three times.

use phyllo_kernels::budget::{BYTES_PER_UNIT, Budget};
use phyllo_kernels::error::format_bytes;
use phyllo_kernels::reduce::ReduceOp;
use phyllo_kernels::scratch::Scratch;
use phyllo_kernels::sort::{Classifier, Partition, Sorter, sample};

use crate::collectives::Team;
use crate::comm::Comm;
use crate::containers::array::{Access, Slice, start_transfer, transfer};
use crate::memory::heap::machine;
use crate::rma::{Direction, Origin};
use crate::{Result, bail};

/// Up to this length, one PE sorts everything faster than the PEs could share the work out.
const MAX_SORTED_ALONE: u64 = 4096;
/// The most of a bucket that is put at once.
const PUT_BYTES: usize = 128 << 10;
/// For less memory than this, reading the machine's figures would cost more than the check is worth.
const MIN_CHECKED_BYTES: usize = 64 << 20;

/// Sorts in ascending order. If it fails on any member, it fails on all.
pub async fn sort(slice: Slice, team: &Team) -> Result<()> {
    let slice = &Slice { raced: false, ..slice };
    let buckets = match slice.len {
        ..=MAX_SORTED_ALONE => slice.chunks(MAX_SORTED_ALONE as usize).filter(|_| team.rank() == 0).collect(),
        _ => exchange(slice, team).await?,
    };
    team.agree(sort_buckets(slice, &buckets).await).await
}

/// Moves every element into the range of its bucket, and returns the buckets that this PE must sort.
async fn exchange(slice: &Slice, team: &Team) -> Result<Vec<Slice>> {
    let (dtype, elements) = (slice.dtype(), slice.own_elements()?);
    let (samples, _) = team.allgather(&sample(dtype, elements, slice.len, team.size())?).await?;
    let classifier = Classifier::new(samples, slice.len, team.size());

    let (check, workspace) = (|bytes| check_memory(&slice.comm, bytes), &slice.array.storage.workspace);
    let mut partition = team
        .agree(Partition::new(dtype, elements, &classifier, &*slice.budget, &check, workspace.take()).await)
        .await?;

    let (mut lengths, mut on_lower_ranks) = (partition.lengths.clone(), partition.lengths.clone());
    team.scan(&mut on_lower_ranks, ReduceOp::Sum, true).await?;
    team.allreduce(&mut lengths, ReduceOp::Sum).await?;
    let starts: Vec<u64> = lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length))).collect();
    let own_starts = starts.iter().zip(on_lower_ranks).map(|(start, lower)| start + lower);
    let pieces =
        own_starts.zip(&partition.lengths).map(|(start, &len)| slice.narrow(start, len)).collect::<Result<Vec<_>>>()?;
    let outcome = put_pieces(slice, &pieces, &mut partition).await;
    workspace.set(partition.into_idle());
    team.agree(outcome).await?;

    classifier
        .share(&lengths, team.rank(), team.size())
        .map(|bucket| slice.narrow(starts[bucket], lengths[bucket]))
        .collect()
}

/// Empties `partition` into `pieces`, which are this PE's ranges of the buckets.
async fn put_pieces(slice: &Slice, pieces: &[Slice], partition: &mut Partition) -> Result<()> {
    let (buffer, mut access) = (Scratch::zeroed(PUT_BYTES), Access::new(slice, true)?);
    access.begin(true).await?;
    let issue = async {
        for chunk in pieces.iter().flat_map(|piece| piece.chunks(PUT_BYTES / slice.dtype().width())) {
            if let Some((part, start)) = chunk.sole_part()
                && let Some(memory) = access.epoch.mapped(slice.parts()[part])
            {
                slice.budget.spend(chunk.bytes() / BYTES_PER_UNIT).await;
                access.epoch.count_mapped(slice.parts()[part], chunk.bytes());
                partition.take(memory.slice(start, chunk.bytes())?)?;
            } else {
                let packed = buffer.span().slice(0, chunk.bytes())?;
                partition.take(packed)?;
                start_transfer(&chunk, &mut access, Direction::Put, Origin::Private(packed)).await?;
            }
        }
        Ok(())
    };
    let issued = issue.await;
    access.finish(issued).await
}

/// A bucket that lies wholly on this PE is sorted in place. Any other is fetched, sorted and put back.
async fn sort_buckets(slice: &Slice, buckets: &[Slice]) -> Result<()> {
    let is_own = |bucket: &Slice| bucket.sole_part().is_some_and(|(part, _)| part == slice.array.storage.own);
    let longest_fetched = buckets.iter().filter(|bucket| !is_own(bucket)).map(Slice::bytes).max().unwrap_or(0);
    let check = |bytes| check_memory(&slice.comm, bytes);
    check(longest_fetched)?;
    let (buffer, mut sorter) = (Scratch::zeroed(longest_fetched), Sorter::new(slice.dtype()));
    for bucket in buckets {
        if is_own(bucket) {
            sorter.sort(bucket.own_elements()?, &*slice.budget, &check).await?;
        } else {
            let copy = buffer.span().slice(0, bucket.bytes())?;
            transfer(bucket, Direction::Get, Origin::Private(copy)).await?;
            sorter.sort(copy, &*slice.budget, &check).await?;
            transfer(bucket, Direction::Put, Origin::Private(copy)).await?;
        }
    }
    Ok(())
}

/// The PEs of a host all allocate at once, and take no page until they use it. So each may count only on its share.
fn check_memory(comm: &Comm, bytes: usize) -> Result<()> {
    let sharers = comm.host.local_peers().len();
    if bytes.saturating_mul(sharers) >= MIN_CHECKED_BYTES {
        let available = machine::available_memory()?.bytes / sharers;
        if bytes > available {
            let [bytes, available] = [bytes, available].map(|bytes| format_bytes(bytes as u64));
            bail!(Runtime, "an array operation needs {bytes} to work in, but the machine has {available} for it");
        }
    }
    Ok(())
}
