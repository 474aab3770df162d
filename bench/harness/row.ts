// What a benchmark is made of. To add one, put a `Row` in a file under rows/ and list that file in rows/index.ts.
import type { World } from "phyllo";

/** One comparison, at one size or several. */
export interface Row {
  /** What the command line selects it by. */
  name: string;
  /** The operation whose cost the row measures. */
  title: string;
  ours: Side;
  /** What the ratio is taken against: another library, or Phyllo in another setting. */
  peer?: Side;
  /** Each is measured in turn and passed to the kernels. */
  sizes?: number[];
  /** What a size counts, if not bytes. */
  counts?: string;
  /** How to show a figure. All are seconds for one operation, but for "memory", which is bytes. Default "time". */
  unit?: Unit;
  /**
   * "loop", the default: a sample is as many iterations as fill a few milliseconds.
   * "run": a sample is one iteration, after one to warm up.
   * "long": there is one sample of one iteration, and none in quick mode.
   */
  pace?: "loop" | "run" | "long";
  /** The fewest iterations in a sample of a loop, for one with a fixed cost such as a closing barrier. */
  leastCount?: number;
  /** How many samples to take of each side, in place of the usual 5. For a row whose samples are slow. */
  rounds?: number;
  /** The target at every size that `targets` does not list. */
  target?: Target;
  /** The targets at particular sizes. */
  targets?: Record<number, Target>;
}

export type Unit = "time" | "bandwidth" | "rate" | "memory";

/** An upper bound on our figure over the peer's, on our figure less the peer's, or on our figure itself. */
export type Target = { ratio: number } | { excess: number } | { figure: number };

/** Sets up a trial for one size. Every PE calls it, and it is not timed. */
export type Kernel = (world: World, size: number) => Promise<Trial>;

/** Every PE calls these in turn for each sample, with a barrier between them. */
export interface Trial {
  prepare?(): unknown;
  /**
   * The timed work; the slowest PE's time is the figure. If it returns a number, the largest over the PEs is instead.
   */
  run(count: number): unknown;
  /** Throws unless the work was done, and done right. */
  check(count: number): unknown;
  /** How many operations one iteration is, in a row whose pace is not "loop". Default 1. */
  operations?: number;
  /** Called once, before the next size. */
  free?(): unknown;
}

export interface Side {
  label: string;
  /** What every PE runs, if worker.ts runs this side. */
  kernel?: Kernel;
  /** How the worker joins its job, if not by Phyllo's own `init`. */
  init?(): Promise<World>;
  /** The reason, if any, why this side cannot run with these options. */
  obstacle?(options: Options): string | undefined;
  /** `id` tells the worker which side this is. */
  open(options: Options, id: [row: string, side: "ours" | "peer"]): Promise<Session>;
}

/** A side that has started, and uses no CPU between samples. */
export interface Session {
  sample(size: number, count: number): Promise<number>;
  close(): Promise<void>;
}

export interface Options {
  pes: number;
  quick: boolean;
  rounds?: number;
  /** False leaves out the other libraries. */
  peers: boolean;
  bale?: string;
  /** A command that starts the PEs, in place of `phyllo run`. */
  launcher?: string[];
  provider?: string;
  domain?: string;
  /** A private folder that is removed at the end. */
  scratch: string;
}

export const KiB = 2 ** 10;
export const MiB = 2 ** 20;
/** From 8 B to 64 MiB. */
export const SWEEP = [8, 512, 4 * KiB, 32 * KiB, 256 * KiB, MiB, 8 * MiB, 64 * MiB];
export const SHORT_SWEEP = [8, 32 * KiB, MiB, 64 * MiB];
