import { expect, test } from "bun:test";
import fc from "fast-check";
import { ownProperties } from "../src/base/own-properties.ts";

test("lists what Object.keys does beyond the indices, for any names and values", () => {
  const unit = fc.oneof(fc.constantFrom(..."a_$-'\"`\\\n\0 {"), fc.nat(0xffff).map(String.fromCharCode));
  const name = fc.oneof(fc.string({ unit, maxLength: 4 }), fc.constantFrom("shape", "__proto__", "toString"));
  const entries = fc.array(fc.tuple(name, fc.anything({ maxDepth: 1 })), { maxLength: 4 });
  const property = fc.property(fc.constantFrom(0, 3, 300), entries, (length, entries) => {
    const view = new Float32Array(length);
    // A typed array takes no key that looks like a number.
    for (const [key, value] of entries)
      Reflect.defineProperty(view, key, { value, enumerable: true, writable: true, configurable: true });
    expect([...ownProperties(view)].sort()).toEqual(Object.keys(view).slice(length).sort());
  });
  fc.assert(property, { seed: 14, numRuns: 1000 });
});

test("follows an array whose properties come and go", () => {
  for (const view of [new Float32Array(3), new Float32Array(300)]) {
    for (const _ of [1, 2]) {
      expect([ownProperties(view), ownProperties(view)]).toEqual([[], []]);
      view.shape = [view.length];
      expect([ownProperties(view), ownProperties(view)]).toEqual([["shape"], ["shape"]]);
      delete view.shape;
    }
  }
});

test("does not walk the elements of a large array", () => {
  // Listing 2³⁰ indices would exhaust the memory. The pages are never touched.
  expect(ownProperties(Object.assign(new Uint8Array(2 ** 30), { shape: [2 ** 15, 2 ** 15] }))).toEqual(["shape"]);
});
