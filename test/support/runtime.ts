import { expect } from "bun:test";
import { type Config, configs, runJob } from "./jobs.ts";
import { byMatrix } from "./matrix.ts";

/** Most of what test/programs/runtime.ts shows is above the transports, so the narrow matrix has one. */
export const RUNTIME_CONFIGS = configs(byMatrix<Config[]>(["shm"], ["shm", "tcp"]));

export const lines = (text: string): string[] => text.trim().split("\n");

/** Runs the programs of test/programs/runtime.ts, by name, on two PEs. */
export function runtimePrograms(config: Config) {
  const run = (name: string, settings = {}, ...args: string[]) =>
    runJob("runtime", { config, args: [name, ...args], settings });
  const succeed = async (...command: Parameters<typeof run>) => {
    const result = await run(...command);
    expect(result.exitCode, result.stderr).toBe(0);
    return result;
  };
  return { run, succeed };
}
