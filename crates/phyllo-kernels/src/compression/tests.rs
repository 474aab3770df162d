use proptest::prelude::*;

use super::random::Random;
use super::{Compressor, accumulate, sampled};
use crate::span::{Span, Volatile};

fn shared(values: &mut [f32]) -> &[Volatile<f32>] {
    Span::of(values).elements().unwrap()
}

/// What arrives, what stays behind, and the payload.
fn round_trip(compressor: Compressor, values: &[f32], seed: u32) -> (Vec<f32>, Vec<f32>, Vec<u8>) {
    let (mut sent, mut residual, mut values) = (vec![0.0; values.len()], values.to_vec(), values.to_vec());
    let mut payload = vec![0xff; compressor.payload_limit::<f32>(values.len())];
    let size = compressor.compress(shared(&mut values), shared(&mut residual), Span::of(&mut payload), seed).unwrap();
    payload.truncate(size);
    assert_eq!(compressor.add_decompressed((&payload).into(), shared(&mut sent)), Ok(size));
    (sent, residual, payload)
}

fn compressors() -> impl Strategy<Value = Compressor> {
    prop_oneof![
        Just(Compressor::Fp16),
        (0..1200usize).prop_map(|count| Compressor::TopK { count }),
        (0.0..11.0).prop_map(|least| Compressor::Threshold { least }),
        (0.0..2.0).prop_map(|sigma| Compressor::Gaussian { sigma }),
        (1..=16u32).prop_map(|bits| Compressor::Quantization { bits }),
    ]
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn the_residual_is_what_was_not_sent(compressor in compressors(), values in prop::collection::vec(-10f32..10.0, 0..1100)) {
        let (sent, residual, _) = round_trip(compressor, &values, 1);
        for index in 0..values.len() {
            prop_assert_eq!(residual[index], values[index] - sent[index]);
        }
    }

    #[test]
    fn a_payload_cut_short_is_refused(compressor in compressors(), mut values in prop::collection::vec(-10f32..10.0, 1..600)) {
        let (_, _, payload) = round_trip(compressor, &values, 1);
        prop_assert!(compressor.add_decompressed(payload[..payload.len() - 1].into(), shared(&mut values)).is_err());
    }

    #[test]
    fn top_k_agrees_with_a_stable_sort(count in 0..70usize, values in prop::collection::vec(-9..9i8, 0..300)) {
        let mut order = Vec::from_iter(0..values.len());
        order.sort_by_key(|&index| -values[index].abs());
        let mut expected = vec![0.0; values.len()];
        order.iter().take(count).for_each(|&index| expected[index] = f32::from(values[index]));
        let (compressor, values) = (Compressor::TopK { count }, Vec::from_iter(values.into_iter().map(f32::from)));
        let (sent, _, payload) = round_trip(compressor, &values, 0);
        prop_assert_eq!((sent, payload.len()), (expected, compressor.payload_limit::<f32>(values.len())));
    }

    #[test]
    fn a_fuzzed_payload_is_refused_or_lies_within_its_bytes(
        compressor in compressors(), length in 0..80usize, count in 0..90u32, rest in prop::collection::vec(0..40u8, 0..400)
    ) {
        let payload = [&count.to_ne_bytes(), &rest[..]].concat();
        let size = compressor.add_decompressed((&payload).into(), shared(&mut vec![0.0; length]));
        prop_assert!(size.unwrap_or(0) <= payload.len());
    }

    #[test]
    fn a_draw_has_no_repeats(length in 0..500u32, count in 0..500u32, seed: u32) {
        let positions: std::collections::BTreeSet<_> = sampled::draw_count(length, count, seed).into_iter().collect();
        prop_assert_eq!(positions.len() as u32, count.min(length));
        prop_assert!(positions.iter().all(|&position| position < length));
    }
}

#[test]
fn selections_follow_their_rules() {
    let values = [1.0, -3.0, 2.0, -2.0, 2.0, 0.0];
    let sent = |compressor| round_trip(compressor, &values, 0).0;
    assert_eq!(sent(Compressor::TopK { count: 3 }), [0.0, -3.0, 2.0, -2.0, 0.0, 0.0]);
    assert_eq!(sent(Compressor::Threshold { least: 2.0 }), [0.0, -3.0, 2.0, -2.0, 2.0, 0.0]);
    assert_eq!(sent(Compressor::Gaussian { sigma: 1.1 }), [0.0, -3.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(sent(Compressor::Gaussian { sigma: 50.0 }), [0.0, -3.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(round_trip(Compressor::Gaussian { sigma: 1.0 }, &[2.0; 5], 0).0, [2.0, 2.0, 0.0, 0.0, 0.0]);
}

#[test]
fn half_floats_saturate() {
    let (sent, residual, _) = round_trip(Compressor::Fp16, &[70000.0, -0.5], 0);
    assert_eq!((sent, residual), (vec![65504.0, -0.5], vec![4496.0, 0.0]));
}

#[test]
fn rounding_is_unbiased_and_keeps_zeros() {
    let compressor = Compressor::Quantization { bits: 3 };
    let trials: Vec<_> = (0..2000).map(|seed| round_trip(compressor, &[3.0, 0.25, 0.0], seed).0).collect();
    assert!(trials.iter().all(|sent| sent[0] == 3.0 && sent[2] == 0.0));
    assert!((trials.iter().map(|sent| sent[1]).sum::<f32>() / 2000.0 - 0.25).abs() < 0.03);
    assert_eq!(round_trip(compressor, &[0.0; 3], 0).0, [0.0; 3]);
}

#[test]
fn the_residual_stays_bounded_with_few_bits() {
    for bits in 1..=3 {
        let (mut residual, mut random) = (vec![0.0; 512], Random::new(0));
        for step in 0..500 {
            let mut values: Vec<f32> = (0..512).map(|_| random.fraction() as f32 - 0.5).collect();
            accumulate(shared(&mut values), shared(&mut residual)).unwrap();
            residual = round_trip(Compressor::Quantization { bits }, &values, step).1;
        }
        assert!(residual.iter().all(|rest| rest.abs() < 10.0), "{bits} bits");
    }
}
