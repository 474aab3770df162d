// bale (github.com/jdevinney/bale) as a peer, from binaries that the user has built on OpenSHMEM.
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { peerObstacle, startOpenMpi } from "./peers.ts";
import type { Options, Side } from "./row.ts";

type App = "histo" | "ig" | "randperm";

/** The bit that selects each variant in bale's -M flag. */
const VARIANTS = { AGP: 1, Exstack: 2, Exstack2: 4, Conveyor: 8, rand_permp_agp_opt: 16 };
/** A variant that is this many times slower than the best in the warm-up is not run again. */
const DROP_RATIO = 1.6;

/** `directory` is the folder of the binaries, a build of bale, or a checkout that holds one. */
export function findBale(directory: string, app: App): string | undefined {
  return [app, `**/bin/${app}`].flatMap((glob) => [
    ...new Bun.Glob(glob).scanSync({ cwd: directory, absolute: true }),
  ])[0];
}

/**
 * Times the fastest variant of a bale app. `work` gives the operations for each PE, and any other flags, for a size.
 */
export function bale(app: App, work: (size: number) => { operations: number; flags?: string[] }): Side {
  return {
    label: "bale's best",
    obstacle: (options) => peerObstacle(options, ["oshrun"]) ?? (options.bale ? undefined : "it needs --bale DIR"),
    async open(options) {
      const contenders = new Map<number, number>();
      return {
        async sample(size) {
          const { operations, flags = [] } = work(size);
          const mask = contenders.get(size) ?? (app === "randperm" ? 31 : 15);
          const times = await runVariants(app, options, ["-n", `${operations}`, "-M", `${mask}`, ...flags]);
          const best = Math.min(...times.map(({ seconds }) => seconds));
          const close = times.filter(({ seconds }) => seconds < DROP_RATIO * best);
          if (!contenders.has(size))
            contenders.set(
              size,
              close.reduce((bits, { bit }) => bits | bit, 0),
            );
          return best / operations;
        },
        async close() {},
      };
    },
  };
}

async function runVariants(app: App, options: Options, flags: string[]): Promise<{ bit: number; seconds: number }[]> {
  const binary = findBale(options.bale as string, app);
  if (!binary) throw new Error(`${options.bale} holds no binary named ${app}`);
  // bale's JSON file has times to the microsecond, but its output only to the millisecond. It checks its own results.
  const file = join(options.scratch, "bale.json");
  rmSync(file, { force: true });
  await startOpenMpi("oshrun", options.pes, [binary, "-j", file, ...flags]).finish();
  const report = readFileSync(file, "utf8");
  const times = Object.entries(VARIANTS)
    .map(([name, bit]) => ({ bit, seconds: Number(new RegExp(`"${name}": "([\\d.]+)"`).exec(report)?.[1]) }))
    .filter(({ seconds }) => seconds > 0);
  if (times.length === 0) throw new Error(`${app} reported no time:\n${report}`);
  return times;
}
