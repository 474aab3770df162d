// The compressors, over their native kernels.
import type { AnyElements } from "../../base/dtype.ts";
import * as codes from "../../base/generated/compressor.ts";
import { native } from "../../native/index.ts";
import type { CompressionSettings } from "../config/settings.ts";

const PACKED_CODES = {
  Fp16: codes.COMPRESSOR_FP16,
  TopK: codes.COMPRESSOR_TOP_K,
  Threshold: codes.COMPRESSOR_THRESHOLD,
  Gaussian: codes.COMPRESSOR_GAUSSIAN,
  Quantization: codes.COMPRESSOR_QUANTIZATION,
};

/** A compressor for which each rank packs a payload of its own. */
export interface PackedCompressor {
  /** The payload's size follows from the length, and a tensor may be cut at multiples of BUCKET. */
  readonly divisible: boolean;
  payloadLimit(values: AnyElements): number;
  /** Returns the payload's size, and leaves in `residual` what the payload lacks. */
  compress(values: AnyElements, residual: AnyElements, payload: Uint8Array, seed: number): number;
  /** Returns how much of `payload` was this tensor's. */
  addDecompressed(payload: Uint8Array, sum: AnyElements): number;
}

/** A compressor for which all ranks draw the same positions, so that only values travel. */
export interface SampledCompressor {
  draw(length: number, seed: number): Uint32Array;
}

/** ⌈k·n⌉ as written in decimals: 0.07 of 100 is 7, though the product of the floats is just above. */
function share(k: number, length: number): number {
  return Math.ceil(k * length * (1 - 4 * Number.EPSILON));
}

export type Compressor = PackedCompressor | SampledCompressor;

export function compressorFor({ type, parameter }: CompressionSettings): Compressor | undefined {
  if (type === "None") return undefined;
  if (type === "RandomK")
    return { draw: (length, seed) => native.gradientDrawCount(length, share(parameter, length), seed) };
  if (type === "Bernoulli") return { draw: (length, seed) => native.gradientDrawEach(length, parameter, seed) };
  const code = PACKED_CODES[type];
  const argument = (values: AnyElements) => (type === "TopK" ? share(parameter, values.length) : parameter);
  return {
    divisible: type === "Fp16" || type === "Quantization",
    payloadLimit: (values) =>
      native.gradientPayloadLimit(code, argument(values), values.length, values.BYTES_PER_ELEMENT),
    compress: (values, residual, payload, seed) =>
      native.gradientCompress(code, argument(values), seed, values, residual, payload),
    addDecompressed: (payload, sum) => native.gradientAddDecompressed(code, argument(sum), payload, sum),
  };
}
