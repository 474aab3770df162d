// The compressors, over their native kernels.
import type { AnyElements } from "../../base/dtype.ts";
import { native } from "../../native/index.ts";
import type { CompressionSettings } from "../config/settings.ts";

/** A tensor cut at a multiple of this many elements compresses to the same size as when whole. */
export const BUCKET = 512;

/** In the order of their native codes. */
const PACKED = ["Fp16", "TopK", "Threshold", "Gaussian", "Quantization"];

/** Each rank packs a payload of its own. */
export interface PackedCompressor {
  /** The payload's size follows from the length, and a tensor may be compressed in pieces. */
  readonly divisible: boolean;
  /** `compress` needs scratch space as long as the tensor. */
  readonly needsScratch: boolean;
  payloadLimit(values: AnyElements): number;
  /** Returns the payload's size, and leaves what it lacks in `residual`. */
  compress(values: AnyElements, residual: AnyElements, scratch: AnyElements, payload: Uint8Array, seed: number): number;
  /** Returns how much of `payload` was this tensor's. */
  addDecompressed(payload: Uint8Array, sum: AnyElements): number;
}

/** All ranks draw the same positions, so only values travel. */
export interface SampledCompressor {
  draw(length: number, seed: number): Uint32Array;
}

/** ⌈k·n⌉ as written in decimals: 0.07 of 100 is 7, though the product of the floats is just above. */
function share(k: number, length: number): number {
  return Math.ceil(k * length * (1 - 4 * Number.EPSILON));
}

export function compressorFor({
  type,
  parameter,
}: CompressionSettings): PackedCompressor | SampledCompressor | undefined {
  if (type === "None") return undefined;
  if (type === "RandomK")
    return { draw: (length, seed) => native.gradientDrawCount(length, share(parameter, length), seed) };
  if (type === "Bernoulli") return { draw: (length, seed) => native.gradientDrawEach(length, parameter, seed) };
  const code = PACKED.indexOf(type);
  const argument = (values: AnyElements) => (type === "TopK" ? share(parameter, values.length) : parameter);
  return {
    divisible: type === "Fp16" || type === "Quantization",
    needsScratch: type === "TopK",
    payloadLimit: (values) =>
      native.gradientPayloadLimit(code, argument(values), values.length, values.BYTES_PER_ELEMENT),
    compress: (values, residual, scratch, payload, seed) =>
      native.gradientCompress(code, argument(values), seed, values, residual, scratch, payload),
    addDecompressed: (payload, sum) => native.gradientAddDecompressed(code, argument(sum), payload, sum),
  };
}
