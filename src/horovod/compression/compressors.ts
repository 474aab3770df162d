// The compressors, over their native kernels.
import type { AnyElements } from "../../base/dtype.ts";
import { native } from "../../native/index.ts";
import type { CompressionSettings } from "../config/settings.ts";

/** A tensor cut at a multiple of this many elements compresses to the same size as when whole. */
export const BUCKET = 512;

/** In the order of their native codes. */
const PACKED = ["Fp16", "TopK", "Threshold", "Gaussian", "Quantization"];
/** The bytes of a sparse payload that holds only its count, 0. */
const EMPTY_SPARSE_PAYLOAD = 4;

/** A compressor for which each rank packs a payload of its own. */
export interface PackedCompressor {
  /** The payload's size follows from the length, and a tensor may be compressed in pieces. */
  readonly divisible: boolean;
  /** `compress` needs scratch space as long as the tensor. */
  readonly needsScratch: boolean;
  payloadLimit(values: AnyElements): number;
  /** Returns the payload's size, and leaves in `residual` what the payload lacks. */
  compress(values: AnyElements, residual: AnyElements, scratch: AnyElements, payload: Uint8Array, seed: number): number;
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

/** The fraction of a normal distribution beyond `sigma` deviations on either side, overestimated by at most 6%. */
function normalTails(sigma: number): number {
  const x = sigma / Math.SQRT2;
  return (2 * Math.exp(-x * x)) / (Math.sqrt(Math.PI) * (x + Math.sqrt(x * x + 4 / Math.PI)));
}

/**
 * A scalar or a constant tensor has no outliers, and neither has any multiple of it, so its residual would grow for
 * ever. Such a tensor sends as many of its largest magnitudes as normally distributed values would have outliers.
 */
function gaussian(sigma: number): PackedCompressor {
  const outliers = packed("Gaussian", sigma);
  // The receiver need not know which was used, as both write a sparse payload.
  const largest = packed("TopK", Math.max(normalTails(sigma), Number.MIN_VALUE));
  return {
    ...outliers,
    needsScratch: true,
    compress(values, residual, scratch, payload, seed) {
      const size = outliers.compress(values, residual, scratch, payload, seed);
      const holdsAllBack = size === EMPTY_SPARSE_PAYLOAD && (values as Float32Array).some(Boolean);
      return holdsAllBack ? largest.compress(values, residual, scratch, payload, seed) : size;
    },
  };
}

export function compressorFor({
  type,
  parameter,
}: CompressionSettings): PackedCompressor | SampledCompressor | undefined {
  if (type === "None") return undefined;
  if (type === "RandomK")
    return { draw: (length, seed) => native.gradientDrawCount(length, share(parameter, length), seed) };
  if (type === "Bernoulli") return { draw: (length, seed) => native.gradientDrawEach(length, parameter, seed) };
  return type === "Gaussian" ? gaussian(parameter) : packed(type, parameter);
}

function packed(type: CompressionSettings["type"], parameter: number): PackedCompressor {
  const code = PACKED.indexOf(type);
  const argument = (values: AnyElements) => (type === "TopK" ? share(parameter, values.length) : parameter);
  return {
    divisible: type === "Fp16" || type === "Quantization",
    needsScratch: type === "TopK",
    payloadLimit: (values) =>
      native.gradientPayloadLimit(code, argument(values), values.length, values.BYTES_PER_ELEMENT),
    compress: (values, residual, _scratch, payload, seed) =>
      native.gradientCompress(code, argument(values), seed, values, residual, payload),
    addDecompressed: (payload, sum) => native.gradientAddDecompressed(code, argument(sum), payload, sum),
  };
}
