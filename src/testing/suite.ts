import { DistributedError } from "../base/errors.ts";
import { checkOptions } from "../base/options.ts";
import type { InitOptions } from "../base/settings.ts";
import type { World } from "../index.ts";
import { timeLimit } from "./time-limit.ts";

/** Named pieces of SPMD code. Every PE runs each, and a case fails if it throws on any. */
export type Cases = Record<string, (world: World) => unknown>;

/** How a suite runs its cases. */
export interface SuiteOptions {
  /** What `init` gets. */
  init?: InitOptions;
  /** A case that takes longer fails. The default is 30 s. */
  timeoutMs?: number;
}

/** The names of the cases that match PHYLLO_TEST_CASE, a regular expression. */
function pick(cases: Cases): string[] {
  const pattern = new RegExp(process.env.PHYLLO_TEST_CASE ?? "", "i");
  return Object.keys(cases).filter((name) => pattern.test(name));
}

/** Prints a TAP line. The leading newline ends any line that a case left unfinished. */
const report = (line: string): void => console.log(`\n${line}`);

async function runCase(world: World, label: string, body: Cases[string], timeoutMs: number): Promise<void> {
  const fail = (error: unknown): never => {
    console.error(error);
    report(`not ok ${label}`);
    return world.abort(`case ${label} failed`, 1);
  };
  const timer = setTimeout(() => fail(`PE ${world.pe} was still in case ${label} after ${timeoutMs} ms`), timeoutMs);
  try {
    await body(world);
    await world.barrier();
    if (world.pe === 0) report(`ok ${label}`);
    // Wait until that line is printed: a PE that fails the next case ends the job at once.
    await world.barrier();
  } catch (error) {
    fail(error);
  }
  clearTimeout(timer);
}

/**
 * The body of a test program: calls `init`, runs the cases in order with a barrier after each, and shuts down.
 * It prints TAP. The first failure ends the job with status 1, since the other PEs may be waiting for the one that
 * failed. Collective.
 */
export async function suite(cases: Cases, options: SuiteOptions = {}): Promise<void> {
  const timeoutMs = timeLimit(checkOptions("suite", options, ["init", "timeoutMs"]).timeoutMs ?? 30_000);
  const names = pick(cases);
  if (process.env.PHYLLO_TEST_LIST) {
    report(JSON.stringify(names));
    process.exit(0);
  }
  if (names.length === 0) throw new DistributedError("configuration", "the suite has no case to run");
  const first = Number(process.env.PHYLLO_TEST_FIRST ?? 0);
  const { init } = await import("../index.ts");
  const world = await init(options.init);
  if (world.pe === 0) console.log(`1..${names.length}`);
  await world.barrier();
  for (const [index, name] of names.entries()) {
    if (index >= first) await runCase(world, `${index + 1} - ${name}`, cases[name], timeoutMs);
  }
  await world.shutdown();
}
