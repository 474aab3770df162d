// Written by scripts/constants from crates/phyllo-kernels/src/compression/mod.rs and crates/phyllo-kernels/src/compression/quantize.rs. Do not edit.
export const COMPRESSOR_FP16 = 0;
export const COMPRESSOR_TOP_K = 1;
export const COMPRESSOR_THRESHOLD = 2;
export const COMPRESSOR_GAUSSIAN = 3;
export const COMPRESSOR_QUANTIZATION = 4;
export const BUCKET = 512;
export const COMPRESSOR_NAMES = ["fp16", "topK", "threshold", "gaussian", "quantization"] as const;
