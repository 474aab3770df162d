import { describe } from "bun:test";
import { type Config, configs, runJob } from "./jobs.ts";
import { byMatrix } from "./matrix.ts";

export const TIME_LIMIT = 60_000;

/** Calls `define` for each transport, with a function that runs one scenario of programs/collective-stall.ts. */
export function describeScenarios(define: (run, config: Config) => void): void {
  for (const config of configs(byMatrix(["shm"], ["shm", "tcp"]))) {
    const run = async (scenario: string, settings = {}, pes = 3) => {
      const job = await runJob("collective-stall", { pes, config, args: [scenario], settings });
      const errors = (job.stdout.match(/\{.*\}/g) ?? []).map((line) => JSON.parse(line));
      return { ...job, errorsOf: (pe) => errors.filter((error) => error.pe === pe) };
    };
    describe(`a collective on ${config}`, () => define(run, config));
  }
}
