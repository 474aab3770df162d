// Work that piles up: each case does `count` things that are all outstanding at once. It runs on two PEs.
import { OneSidedRegion, Region, type Team } from "phyllo";

/** Prepares, and returns the part that is measured. */
export type Case = (world: Team, count: number) => Promise<() => Promise<unknown>>;

const range = (length: number) => Array.from({ length }, (_, index) => index);
const inOrder = range;
const reversed = (length: number) => range(length).reverse();
/** 7919 is prime, so this has each index once. */
const scattered = (length: number) => range(length).map((index) => (index * 7919) % length);

const elements =
  (order: typeof range): Case =>
  async (world, count) => {
    const flags = await Region.create(world, "u32", count);
    return async () => {
      const waits = range(count).map((index) => flags.waitUntil(index, "==", 1));
      for (const index of order(count)) {
        flags.storeSync(world.pe, index, 1);
        await waits[index];
      }
      flags.release();
    };
  };

const teamPool: Team[] = [];

const teams =
  (order: typeof range): Case =>
  async (world, count) => {
    while (teamPool.length < count) teamPool.push((await world.split(0)) as Team);
    const all = teamPool.slice(0, count);
    return async () => {
      // The barriers keep PE 1 from running ahead, so that PE 0's collectives finish one at a time.
      const sums = world.pe === 0 ? all.map((team) => team.allreduce(1)) : [];
      for (const index of order(count)) {
        await world.barrier();
        await (sums[index] ?? all[index].allreduce(1));
      }
    };
  };

export const cases: Record<string, Case> = {
  "allocations among holes": async (world, count) => async () => {
    const small = range(8 * count).map(() => OneSidedRegion.create(world, "u8", 8));
    for (const region of small.filter((_, index) => index % 2)) region.release();
    const large = range(4 * count).map(() => OneSidedRegion.create(world, "u8", 8000));
    for (const region of [...small, ...large]) region.release();
  },
  "waits on elements, met in order": elements(inOrder),
  "waits on elements, met out of order": elements(scattered),
  "waits on one counter": async (world, count) => {
    const counter = await Region.create(world, "u32", 1);
    return async () => {
      for (const wait of range(count).map((index) => counter.waitUntil(0, ">", index))) {
        counter.fetchAddSync(world.pe, 0, 1);
        await wait;
      }
      counter.release();
    };
  },
  "waits on a region each": async (world, count) => {
    const flags = range(count).map(() => OneSidedRegion.create(world, "u32", 1));
    return async () => {
      const waits = flags.map((flag) => flag.waitUntil(0, "!=", 0));
      for (const [index, flag] of flags.entries()) {
        flag.storeSync(0, 1);
        await waits[index];
        flag.release();
      }
    };
  },
  "teams with a collective each, joined in order": teams(inOrder),
  "teams with a collective each, joined in reverse": teams(reversed),
};
