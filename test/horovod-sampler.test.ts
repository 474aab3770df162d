import { expect, test } from "bun:test";
import fc from "fast-check";
import { DistributedSampler } from "../src/horovod/sampler.ts";

const samplerOf = (rank, size, samples, options = {}) =>
  new DistributedSampler({ rank: () => rank, size: () => size }, samples, options);

test("the ranks' shares cover the data as the remainder says", () => {
  const remainders = fc.constantFrom("pad", "drop", "uneven");
  const property = fc.property(
    fc.nat(40),
    fc.integer({ min: 1, max: 9 }),
    remainders,
    fc.boolean(),
    (samples, size, remainder, shuffle) => {
      const shares = Array.from({ length: size }, (_, rank) => [
        ...samplerOf(rank, size, samples, { remainder, shuffle }).indices(3),
      ]);
      const all = shares.flat();
      const dealt = { pad: Math.ceil(samples / size) * size, drop: samples - (samples % size), uneven: samples }[
        remainder
      ];
      expect(all.length).toBe(dealt);
      expect(new Set(all).size).toBe(Math.min(dealt, samples));
      expect(all.every((index) => index < samples)).toBe(true);
      expect(shares[0].length - shares.at(-1).length).toBe(dealt % size === 0 ? 0 : 1);
    },
  );
  fc.assert(property, { seed: 1 });
});

test("the order depends on the seed and the epoch alone", () => {
  const order = (seed, epoch) => samplerOf(0, 2, 50, { seed }).indices(epoch);
  expect(order(1, 2)).toEqual(order(1, 2));
  expect(order(1, 2)).not.toEqual(order(1, 3));
  expect(order(1, 2)).not.toEqual(order(2, 1));
});

test("batches keep the order, and bad arguments are refused", () => {
  const sampler = samplerOf(1, 2, 10, { shuffle: false });
  expect([...sampler.batches(0, 2)].map(String)).toEqual(["1,3", "5,7", "9"]);
  expect(() => [...sampler.batches(0, 0)]).toThrow(/batch size/);
  expect(() => samplerOf(0, 1, -1)).toThrow(/whole number/);
  expect(() => samplerOf(0, 1, 1, { shuffle: "no" })).toThrow(/true or false/);
  expect(() => samplerOf(0, 1, 1, { remainder: "keep" })).toThrow(/pad, drop, uneven/);
});

test("an option that a sampler does not have is refused", () => {
  const alone = { rank: () => 0, size: () => 1 };
  expect(() => new DistributedSampler(alone, 4, { shufle: false })).toThrow("Did you mean shuffle?");
});
