// While developing, narrow a run with PHYLLO_TEST_CONFIG=shm,tcp,fabric-shm, PHYLLO_TEST_PES=2,3 and
// PHYLLO_TEST_CASE=<regular expression>.
import { resolve } from "node:path";
import * as testing from "../../src/testing/index.ts";
import { WIDE } from "./matrix.ts";

export const ROOT = resolve(import.meta.dir, "../..");
export const CLI = resolve(ROOT, "src/cli/main.ts");

/** The settings of each way to move data. libfabric would choose an outside interface by itself. */
export const CONFIGS = {
  shm: { transport: "shm" },
  tcp: { transport: "fabric", provider: "tcp;ofi_rxm", interface: "lo" },
  "fabric-shm": { transport: "fabric", provider: "shm" },
} as const;

export type Config = keyof typeof CONFIGS;

/** The configurations to run: `wanted`, unless PHYLLO_TEST_CONFIG names others. */
export function configs(wanted: readonly Config[] = ["shm", "tcp"]): readonly Config[] {
  const names = process.env.PHYLLO_TEST_CONFIG?.split(",") ?? wanted;
  for (const name of names) {
    if (!(name in CONFIGS)) throw new Error(`${name} is not one of ${Object.keys(CONFIGS).join(", ")}`);
  }
  return names as Config[];
}

/** A bare name stands for test/FOLDER/NAME.ts, and a path is relative to the repository. */
const locate = (folder: string, name: string) =>
  resolve(ROOT, name.endsWith(".ts") ? name : `test/${folder}/${name}.ts`);

export const programPath = (name: string) => locate("programs", name);
export const suitePath = (name: string) => locate("spmd", name);

/** Runs a program of test/programs, and resolves to its exit code and output. */
export function runJob(name: string, { config, ...options }: testing.JobOptions & { config?: Config } = {}) {
  return testing.runJob(programPath(name), {
    ...options,
    settings: { ...(config && CONFIGS[config]), ...options.settings },
  });
}

interface SuiteMatrix {
  /** The wide matrix is each of these with each number in `pes`. */
  configs?: readonly Config[];
  /**
   * The narrow matrix: the numbers of PEs for each configuration. `{}` leaves the suite to the wide matrix. By default
   * it is the number nearest to 3, on each configuration but fabric-shm.
   */
  narrow?: Partial<Record<Config, readonly number[]>>;
}

function sizesFor(config: Config, all: number[], narrow: SuiteMatrix["narrow"]): readonly number[] {
  if (process.env.PHYLLO_TEST_PES) return process.env.PHYLLO_TEST_PES.split(",").map(Number);
  const chosen = narrow?.[config] ?? [];
  if (WIDE) return [...new Set([...all, ...chosen])];
  if (chosen.length > 0) return chosen;
  if (!process.env.PHYLLO_TEST_CONFIG && (narrow || config === "fabric-shm")) return [];
  return all.toSorted((a, b) => Math.abs(a - 3) - Math.abs(b - 3) || b - a).slice(0, 1);
}

/** Registers the cases of a suite of test/spmd, for each configuration and number of PEs in the matrix. */
export function runSuite(
  name: string,
  { configs: wanted, narrow, ...options }: testing.DescribeOptions & SuiteMatrix = {},
) {
  for (const config of configs(wanted)) {
    const pes = sizesFor(config, [options.pes ?? 2].flat(), narrow);
    if (pes.length === 0) continue;
    testing.describeSuite(suitePath(name), {
      ...options,
      name: `${options.name ?? name} on ${config}`,
      pes: options.launcher ? undefined : pes,
      settings: { ...CONFIGS[config], ...options.settings },
    });
  }
}
