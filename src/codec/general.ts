// The general form on the wire: GENERAL, the tree in CBOR, then the attachments.
import type { Encoder } from "cbor-x";
import type { Arrival } from "./handles.ts";
import { MAX_DEPTH } from "./limits.ts";
import { Raising } from "./raise.ts";
import type { Attachment, Tree } from "./tree.ts";

/** No compact encoding starts with this byte. */
export const GENERAL = 0xff;

const MAX_KEPT_BYTES = 1 << 20;

type Cbor = Encoder & { useBuffer(buffer: Uint8Array): void };
let loaded: Cbor | undefined;

/** Loaded at first use, to keep start-up short. This build compiles no code from its input and has no native addon. */
function cbor(): Cbor {
  loaded ??= new (require("cbor-x/index-no-eval").Encoder)({ useRecords: false }) as Cbor;
  return loaded;
}

/** Asks `allocate` for the encoding's exact length, fills what it gives and returns that. */
export function writeGeneral(
  tree: Tree,
  attachments: Attachment[],
  allocate: (length: number) => Uint8Array,
): Uint8Array {
  const head = cbor().encode(tree);
  // cbor-x would hold on to its grown buffer for ever.
  if (head.length > MAX_KEPT_BYTES) cbor().useBuffer(Buffer.allocUnsafeSlow(8192));
  let at = 1 + head.length;
  const out = allocate(attachments.reduce((sum, { length }) => sum + length, at));
  out[0] = GENERAL;
  out.set(head, 1);
  for (const { length, write } of attachments) {
    write(out.subarray(at, at + length));
    at += length;
  }
  return out;
}

export function readGeneral(bytes: Uint8Array, arrival: Arrival): unknown {
  const treeEnd = findTreeEnd(bytes, 1);
  const tree = cbor().decode(bytes.subarray(1, treeEnd));
  // cbor-x keeps a view of its last input, and so would keep the attachments too.
  if (bytes.length > MAX_KEPT_BYTES) cbor().decode(new Uint8Array(1));
  return new Raising(bytes.subarray(treeEnd), arrival).raiseAll(tree);
}

const [UNSIGNED, NEGATIVE, TEXT, ARRAY] = [0, 1, 3, 4];
const [FALSE, UNDEFINED, FLOAT64] = [0xf4, 0xf7, 0xfb];

/**
 * Admits only the CBOR that a tree is made of. Left to itself, cbor-x allocates whatever length an array claims, and
 * runs the extensions that any part of the program has registered.
 */
function findTreeEnd(bytes: Uint8Array, start: number): number {
  const outerCounts: number[] = [];
  let at = start;
  let count = 1;
  while (count > 0 || outerCounts.length > 0) {
    if (count === 0) {
      count = outerCounts.pop() as number;
      continue;
    }
    if (at >= bytes.length) throw new Error("it is cut short");
    count--;
    const head = bytes[at++];
    if (head === FLOAT64) at += 8;
    if (head === FLOAT64 || (head >= FALSE && head <= UNDEFINED)) continue;
    const major = head >> 5;
    let argument = head & 31;
    if (argument > 26 || !(major === UNSIGNED || major === NEGATIVE || major === TEXT || major === ARRAY)) {
      throw new Error(`there is no tag ${head}`);
    }
    if (argument >= 24) {
      const end = at + (1 << (argument - 24));
      if (end > bytes.length) throw new Error("it is cut short");
      for (argument = 0; at < end; at++) argument = argument * 256 + bytes[at];
    }
    if (major === TEXT) at += argument;
    if (major === ARRAY) {
      // The innermost container may hold a bigint, whose digits may be a node too.
      if (outerCounts.push(count) > MAX_DEPTH + 2) throw new Error("it nests too deeply");
      count = argument;
    }
  }
  if (at > bytes.length) throw new Error("it is cut short");
  return at;
}
