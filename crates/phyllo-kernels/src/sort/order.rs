//! The order-preserving map from elements to unsigned keys, with -0 before 0 and NaN last.

use crate::DType;
use crate::element::Element;

#[derive(Clone, Copy)]
pub struct Order {
    sign: u64,
    /// The bits that are flipped in a negative value.
    magnitude: u64,
    /// Negative NaNs would have the lowest keys; subtracting this wraps them round to the top.
    nans: u64,
}

/// All ones if the top bit of a `T` is set.
#[inline(always)]
fn top<T>(bits: u64) -> u64 {
    (bits >> (8 * size_of::<T>() - 1) & 1).wrapping_neg()
}

impl Order {
    pub fn new(dtype: DType) -> Order {
        let sign = 1 << (8 * dtype.width() - 1);
        match dtype {
            DType::F32 => Order { sign, magnitude: sign - 1, nans: (1 << 23) - 1 },
            DType::F64 => Order { sign, magnitude: sign - 1, nans: (1 << 52) - 1 },
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => Order { sign, magnitude: 0, nans: 0 },
            _ => Order { sign: 0, magnitude: 0, nans: 0 },
        }
    }

    /// Whether the elements are their own keys.
    pub fn is_identity(self) -> bool {
        self.sign == 0
    }

    pub fn is_integer(self) -> bool {
        self.magnitude == 0
    }

    /// `T` is the unsigned integer of the elements' width.
    #[inline(always)]
    pub fn key<T: Element>(self, value: T) -> T {
        let bits = value.to_word();
        T::from_word((bits ^ self.sign ^ (top::<T>(bits) & self.magnitude)).wrapping_sub(self.nans))
    }

    /// As `key`, in one step, if the elements are integers.
    #[inline(always)]
    pub fn integer_key<T: Element>(self, value: T) -> T {
        T::from_word(value.to_word() ^ self.sign)
    }

    #[inline(always)]
    pub fn value<T: Element>(self, key: T) -> T {
        let bits = key.to_word().wrapping_add(self.nans) ^ self.sign;
        T::from_word(bits ^ (top::<T>(bits) & self.magnitude))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_order_floats_with_every_nan_last_and_lose_no_bit() {
        let ascending = [f64::NEG_INFINITY, -1.0, -5e-324, -0.0, 0.0, 5e-324, 2.0, f64::INFINITY];
        let nans = [f64::NAN, -f64::NAN, f64::from_bits(u64::MAX), f64::from_bits(0xfff0_0000_0000_0001)];
        let wide = |value: f64| Order::new(DType::F64).key(value.to_bits());
        let narrow = |value: f64| Order::new(DType::F32).key((value as f32).to_bits());
        assert!(ascending.map(wide).is_sorted_by(|a, b| a < b) && ascending.map(narrow).is_sorted());
        assert!(nans.iter().all(|&nan| wide(nan) > wide(f64::INFINITY) && narrow(nan) > narrow(f64::INFINITY)));
        for value in ascending.into_iter().chain(nans) {
            assert_eq!(Order::new(DType::F64).value(wide(value)), value.to_bits());
            assert_eq!(Order::new(DType::F32).value(narrow(value)), (value as f32).to_bits());
        }
    }
}
