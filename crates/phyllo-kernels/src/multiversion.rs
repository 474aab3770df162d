//! Function multiversioning: on x64 a loop is compiled twice, for any processor and for those with AVX2 and BMI2.

/// Evaluates a hot loop in a function of its own, where its state can live in registers, and with wider vectors and
/// cheaper shifts if the processor has them. Only what is inlined into it gains.
macro_rules! multiversion {
    ($work:expr) => {
        $crate::multiversion::run(
            #[inline(always)]
            move || $work,
        )
    };
}
pub(crate) use multiversion;

#[inline(always)]
pub fn run<R>(work: impl FnOnce() -> R) -> R {
    #[inline(never)]
    fn baseline<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
        #[target_feature(enable = "avx2,bmi2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the processor has both features.
        return unsafe { with_avx2(work) };
    }
    baseline(work)
}
