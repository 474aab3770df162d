//! Each test runs one family of collectives on every size of team, with the placements that select each algorithm.

use std::cell::Cell;

use phyllo_kernels::reduce::{ReduceOp, Reduction};
use phyllo_kernels::span::Span;

use super::in_memory::{Member, Network};
use crate::collectives::algorithms::{Array, Hierarchy, Limits, Operation, Outcome, Parts, Pattern};
use crate::collectives::check::signature::FAULT;
use crate::collectives::check::{Collective, Signature};
use crate::collectives::p2p::{Buffer, P2p};
use crate::collectives::team::Backend;
use crate::{DType, Error, Kind};

/// One of `count` choices for a size of team. Each `question` is answered independently of the others.
fn pick(size: usize, question: u64, count: usize) -> usize {
    let mixed = (64 * question + size as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as usize % count
}

/// Calls `test` with the host of each rank, for every size of team: all on one host, each on its own, and some
/// sharing, in equal runs, round robin or uneven runs. Outside the wide matrix, a large team has one of these three.
fn for_each_team(test: impl Fn(&Network, &[u32])) {
    let network = Network::new();
    let is_wide = std::env::var_os("PHYLLO_TEST_WIDE").is_some_and(|value| value == "1");
    for size in 1..=64u32 {
        let shared = |rank: u32| [rank / 4, rank % 3, (3 * rank).isqrt()][pick(size as usize, 0, 3)];
        let placements: [&dyn Fn(u32) -> u32; 3] = [&|_| 0, &|rank| rank, &shared];
        let chosen = if is_wide || size <= 16 { &placements[..] } else { &placements[size as usize % 3..][..1] };
        chosen.iter().for_each(|host_of| test(&network, &Vec::from_iter((0..size).map(host_of))));
    }
}

/// So small that a vector of `lengths` is eager, or else takes two segments, of which the second is short.
fn limits(size: usize) -> Limits {
    Limits { eager: 16, local_segment: 64 * size, remote_segment: 64 * size }
}

fn lengths(size: usize) -> [usize; 2] {
    [3, 17 * size + 5]
}

/// The bits of f32s that differ in magnitude, so that the order of a sum shows in its result.
fn vector(rank: usize, length: usize) -> Vec<u32> {
    let hash = |index: usize| ((7919 * rank + index + 1) as u32).wrapping_mul(0x9e37_79b9);
    (0..length).map(|index| hash(index) & 0x87ff_ffff | 0x3800_0000).collect()
}

fn bytes(words: &[u32]) -> &[u8] {
    bytemuck::cast_slice(words)
}

/// A member's data, which by `turn` is in the heap on all members, on none, and on some.
fn place<'a>(member: &Member<'_>, turn: usize, private: &'a mut [u32]) -> Array<'a> {
    let bytes = size_of_val(private);
    if [false, true, member.rank().is_multiple_of(2)][turn] {
        return Array { buffer: Buffer::Borrowed(Span::of(private)), bytes };
    }
    let buffer = Buffer::standing_in(&member.backend.p2p.allocate(), 0);
    buffer.write(0, bytemuck::cast_slice(private)).unwrap();
    Array { buffer, bytes }
}

#[track_caller]
fn assert_holds(buffer: &Buffer<'_>, expected: &[u32]) {
    let mut found = Vec::new();
    buffer.append_to(&mut found, &(0..size_of_val(expected))).unwrap();
    assert!(found == bytes(expected), "the data differs from the model's");
}

async fn run(member: &Member<'_>, operation: Operation<'_>) -> Outcome {
    member.step(&Signature::default(), &operation).await.unwrap()
}

/// The serial model: every rank's inclusive prefix, bracketed as the manual promises.
fn prefixes(vectors: &[Vec<u32>], combine: fn(u32, u32) -> u32) -> Vec<Vec<u32>> {
    let size = vectors.len();
    if size == 1 {
        return vectors.to_vec();
    }
    let unit = 1 << size.trailing_zeros();
    let middle = if unit == size { size / 2 } else { (size / unit).div_ceil(2) * unit };
    let mut all = prefixes(&vectors[..middle], combine);
    for right in prefixes(&vectors[middle..], combine) {
        all.push(all[middle - 1].iter().zip(right).map(|(&left, right)| combine(left, right)).collect());
    }
    all
}

struct Case {
    reduction: Reduction,
    inputs: Vec<Vec<u32>>,
    prefixes: Vec<Vec<u32>>,
}

/// A small and a large case. By `turn` they are a float sum, which keeps to the ranks, a mean, and an integer sum,
/// for which members are grouped by host.
fn cases(size: usize, turn: usize) -> [Case; 2] {
    lengths(size).map(|length| {
        let inputs = Vec::from_iter((0..size).map(|rank| vector(rank, length)));
        let (dtype, op) =
            [(DType::F32, ReduceOp::Sum), (DType::F32, ReduceOp::Mean), (DType::U32, ReduceOp::Sum)][turn];
        let add_floats = |a, b| (f32::from_bits(a) + f32::from_bits(b)).to_bits();
        let mut prefixes = prefixes(&inputs, if dtype == DType::F32 { add_floats } else { u32::wrapping_add });
        for (count, prefix) in (1..).zip(&mut prefixes).filter(|_| op == ReduceOp::Mean) {
            prefix.iter_mut().for_each(|sum| *sum = (f32::from_bits(*sum) / count as f32).to_bits());
        }
        Case { reduction: Reduction::new(dtype, op).unwrap(), inputs, prefixes }
    })
}

#[test]
fn reductions_and_scans() {
    for_each_team(|network, hosts| {
        let (size, root) = (hosts.len(), pick(hosts.len(), 5, hosts.len()));
        let (cases, turn) = (cases(size, pick(size, 1, 3)), pick(size, 2, 3));
        network.run(hosts, limits(size), async |member| {
            let rank = member.rank();
            member.backend.set_hierarchy(Hierarchy { allreduce: pick(size, 3, 5) > 0, allgather: true });
            for Case { reduction, inputs, prefixes } in &cases {
                let (reduction, input, total) = (*reduction, &inputs[rank], &prefixes[size - 1]);
                let (mut private, mut block) = (input.clone(), vec![0u32; input.len()]);
                let data = place(member, turn, &mut private);
                let check = async |operation, expected: &[u32]| {
                    assert_eq!(run(member, operation).await, Outcome::Done);
                    assert_holds(&data.buffer, expected);
                    // The data is the program's again, so no peer may still be reading it.
                    data.buffer.write(0, &vec![0; data.bytes]).unwrap();
                    member.backend.p2p.spend(0).await;
                    data.buffer.write(0, bytes(input)).unwrap();
                };
                check(Operation::Reduce { data: data.clone(), reduction, root: None }, total).await;
                let reduce = Operation::Reduce { data: data.clone(), reduction, root: Some(root) };
                check(reduce, if rank == root { total } else { input }).await;
                check(Operation::Broadcast { data: data.clone(), root }, &inputs[root]).await;
                let exclusive = pick(size, 4, 2) == 0 && !reduction.has_conclusion();
                let prefix = rank.checked_sub(exclusive.into()).map_or(&block, |rank| &prefixes[rank]);
                check(Operation::Scan { data: data.clone(), reduction, exclusive }, prefix).await;
                let target = Buffer::Borrowed(Span::of(&mut block));
                check(Operation::ReduceScatter { data: data.clone(), reduction, target: target.clone() }, input).await;
                let start = |rank: usize| rank * (input.len() / size) + rank.min(input.len() % size);
                assert_holds(&target, &total[start(rank)..start(rank + 1)]);
            }
        });
    });
}

/// What `from` sends `to`, or None if the pattern has no such part. Lengths differ, and some are zero.
fn part(pattern: Pattern, from: usize, to: usize, scale: usize) -> Option<Vec<u32>> {
    let to = match pattern {
        Pattern::Broadcast(root) | Pattern::Scatter(root) if from != root => return None,
        Pattern::Gather(root) if to != root => return None,
        Pattern::Scatter(_) | Pattern::Alltoall => to,
        _ => 0,
    };
    Some(vec![(1000 * from + to) as u32; (from + 2 * to + 2) % 3 * scale])
}

#[test]
fn parts_of_any_length() {
    for_each_team(|network, hosts| {
        let (size, root) = (hosts.len(), pick(hosts.len(), 6, hosts.len()));
        // Allgather has algorithms of its own. The others are in pairs that take the same ones.
        let patterns = [
            Pattern::Allgather,
            [Pattern::Gather(root), Pattern::Broadcast(root)][size % 2],
            [Pattern::Scatter(root), Pattern::Alltoall][size / 2 % 2],
        ];
        network.run(hosts, limits(size), async |member| {
            let (rank, inbox) = (member.rank(), 8 * size);
            for (pattern, scale) in patterns.into_iter().flat_map(|pattern| [(pattern, 1), (pattern, 13)]) {
                let outgoing = Vec::from_iter((0..size).filter_map(|to| part(pattern, rank, to, scale)));
                let incoming =
                    Vec::from_iter((0..size).map(|from| part(pattern, from, rank, scale).unwrap_or_default()));
                let mut sent = Vec::from_iter(outgoing.iter().map(|part| 4 * part.len()));
                sent.resize(size, 0);
                let (mut source, expected) = (outgoing.concat(), incoming.concat());
                let (mut target, received) = (vec![0; expected.len()], vec![Cell::new(usize::MAX); size]);
                let (source, target) =
                    (Buffer::Borrowed(Span::of(&mut source)), place(member, pick(size, 7, 3), &mut target).buffer);
                let parts = || Parts {
                    pattern,
                    source: source.clone(),
                    sent: &sent,
                    target: target.clone(),
                    received: &received,
                };
                let outcome = run(member, Operation::AnnounceParts { parts: &parts(), inbox, room: usize::MAX }).await;
                assert!(received.iter().map(Cell::get).eq(incoming.iter().map(|part| 4 * part.len())));
                if outcome == Outcome::Announced {
                    assert!(scale > 1, "small parts travel with the signature");
                    assert_eq!(run(member, Operation::DeliverParts(&parts())).await, Outcome::Done);
                }
                assert_holds(&target, &expected);
            }
        });
    });
}

#[test]
fn separate_arrays() {
    for_each_team(|network, hosts| {
        let size = hosts.len();
        // An allgather between hosts takes a broadcast for each array, so only a few members have one.
        let shared = |rank: usize| vector(rank, if rank % 32 < 2 { 3 + 40 * rank } else { 0 });
        let expected = Vec::from_iter((0..size).map(shared));
        network.run(hosts, limits(size), async |member| {
            let rank = member.rank();
            let blank = |from: usize, part: &Vec<u32>| if from == rank { part.clone() } else { vec![0; part.len()] };
            let mut all = Vec::from_iter(expected.iter().enumerate().map(|(from, part)| blank(from, part)));
            member.allgather_arrays(&arrays(&mut all)).await.unwrap();
            assert!(all == expected);

            let mut sources = Vec::from_iter((0..size).flat_map(|to| part(Pattern::Alltoall, rank, to, 1)));
            let wanted = Vec::from_iter((0..size).flat_map(|from| part(Pattern::Alltoall, from, rank, 1)));
            let mut targets = Vec::from_iter(wanted.iter().enumerate().map(|(from, part)| blank(from, part)));
            member.exchange_arrays(&arrays(&mut sources), &arrays(&mut targets)).await.unwrap();
            assert!(targets == wanted);
        });
    });
}

fn arrays(vectors: &mut [Vec<u32>]) -> Vec<Array<'_>> {
    Vec::from_iter(
        vectors.iter_mut().map(|words| Array { bytes: 4 * words.len(), buffer: Buffer::Borrowed(Span::of(words)) }),
    )
}

#[test]
fn a_mismatch_or_an_error_fails_on_all_members_and_the_team_goes_on() {
    let network = Network::new();
    for size in 2..=64 {
        network.run(&vec![0; size], limits(size), async |member| {
            let is_odd = member.rank() == size / 3;
            // Lengths on either side of the eager limit, then different operators, then different collectives.
            let mut data = vec![1u32; if is_odd { 100 } else { 2 }];
            assert_eq!(member.allreduce(&mut data, ReduceOp::Sum).await.unwrap_err().kind, Kind::Parallelism);
            let op = if is_odd { ReduceOp::Max } else { ReduceOp::Sum };
            assert!(member.scan(&mut data[..2], op, false).await.is_err());
            assert!(if is_odd { member.agree(Ok(())).await.is_err() } else { member.allgather(&data).await.is_err() });
            assert!(data.iter().all(|&value| value == 1));

            let own = Error::new(Kind::Runtime, "out of memory");
            let error = member.agree(if is_odd { Err(own.clone()) } else { Ok(()) }).await.unwrap_err();
            assert_eq!(error == own, is_odd);
            let signature = Signature::new(Collective::Barrier).with(if is_odd { FAULT } else { 0 });
            assert_eq!(member.refused.get(), Some(signature));
            assert_eq!(member.agree(Ok(7)).await, Ok(7));
        });
    }
}

#[test]
fn rust_calls_collectives_on_slices() {
    let network = Network::new();
    for hosts in [&[0][..], &[0, 0, 0], &[0, 1, 0, 2, 1]] {
        let size = hosts.len();
        network.run(hosts, Limits::for_hosts(hosts), async |member| {
            let rank = member.rank();
            for length in [1, 3000] {
                let (mut total, mut before) = (vec![rank as u64 + 1; length], vec![rank as u64 + 1; length]);
                member.allreduce(&mut total, ReduceOp::Sum).await.unwrap();
                member.scan(&mut before, ReduceOp::Sum, true).await.unwrap();
                assert_eq!([total, before], [size, rank].map(|count| vec![(count * (count + 1) / 2) as u64; length]));
                let of = |rank: usize| vec![rank as u16; rank * length];
                let counts = Vec::from_iter((0..size).map(|rank| rank * length));
                assert_eq!(member.allgather(&of(rank)).await.unwrap(), ((0..size).flat_map(of).collect(), counts));
            }
        });
    }
}
