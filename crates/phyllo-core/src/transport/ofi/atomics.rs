//! Which of the provider's atomics stands for each of Phyllo's.

use phyllo_fabric::{AtomicOp, AtomicType, Endpoint};
use phyllo_kernels::element::Op;

use crate::DType;

/// None for an operation that needs a loop of compare-exchanges, such as float min and max, where libfabric's would
/// ignore NaN. Operations that depend only on bits use unsigned integers, so floats are compared by their bits too.
pub fn translate(op: Op, dtype: DType) -> Option<(AtomicOp, AtomicType)> {
    use AtomicType::*;
    let exact = [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64][dtype as usize];
    let bits = [U8, U16, U32, U64][dtype.width().ilog2() as usize];
    Some(match (op, dtype.is_float()) {
        (Op::Load, _) => (AtomicOp::Load, bits),
        (Op::Store, _) => (AtomicOp::Swap, bits),
        (Op::CompareExchange, _) => (AtomicOp::CompareExchange, bits),
        (Op::Add, true) => (AtomicOp::Add, exact),
        (Op::Add, false) => (AtomicOp::Add, bits),
        (Op::Min, false) => (AtomicOp::Min, exact),
        (Op::Max, false) => (AtomicOp::Max, exact),
        (Op::And, false) => (AtomicOp::And, bits),
        (Op::Or, false) => (AtomicOp::Or, bits),
        (Op::Xor, false) => (AtomicOp::Xor, bits),
        _ => return None,
    })
}

/// A bit for each element type whose operations the endpoint has all of.
pub fn complete_types(endpoint: &Endpoint) -> u16 {
    let is_complete = |&dtype: &DType| {
        Op::ALL.into_iter().filter_map(|op| translate(op, dtype)).all(|(op, element)| endpoint.supports(op, element))
    };
    DType::ALL.into_iter().filter(is_complete).map(|dtype| 1 << dtype as u16).sum()
}
