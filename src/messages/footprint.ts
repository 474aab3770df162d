// An estimate of the memory that a message takes while its handler runs.

/** The promises, closures and bookkeeping of an async handler. */
export const HANDLER_BYTES = 1024;
/** Numbers, short strings and objects take about this many times their serialized size. Typed arrays do not grow. */
const GROWTH = 8;
const MAX_GROWTH_BYTES = 16 << 20;
const MAX_VISITED = 16;

/** Without `serializedBytes`, only the value's typed arrays and strings count. */
export function footprint(value: unknown, serializedBytes = 0): number {
  const raw = rawBytes(value, 2);
  const structured = Math.max(serializedBytes - raw, 0);
  return HANDLER_BYTES + raw + structured + Math.min((GROWTH - 1) * structured, MAX_GROWTH_BYTES);
}

/** The bytes of the typed arrays and strings near the top of a value. */
function rawBytes(value: unknown, depth: number): number {
  if (typeof value === "string") return value.length;
  if (typeof value !== "object" || value === null) return 0;
  if (ArrayBuffer.isView(value) || value instanceof ArrayBuffer) return value.byteLength;
  if (depth === 0) return 0;
  const items = Array.isArray(value) ? value : Object.values(value);
  let bytes = 0;
  for (let index = Math.min(items.length, MAX_VISITED) - 1; index >= 0; index--)
    bytes += rawBytes(items[index], depth - 1);
  return bytes;
}
