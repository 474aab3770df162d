// The sides of a comparison that run Phyllo, or Bun alone.
import { join } from "node:path";
import { Bench } from "tinybench";
import { Job, lineReader } from "./job.ts";
import type { Kernel, Options, Row, Side } from "./row.ts";

const CLI = join(import.meta.dir, "../../entry/phyllo.js");
const WORKER = join(import.meta.dir, "worker.ts");
const DEFAULT_PROVIDER = "tcp;ofi_rxm";

export interface Placement {
  /** Default "auto". */
  transport?: "auto" | "fabric";
  /** How many PEs. The default is the run's `--pes`. */
  pes?: number;
  label?: string;
}

/** Starts `program`, a file and its arguments, as a job. `env` may hold further settings. */
export function launch(
  options: Options,
  program: string[],
  { transport = "auto", pes }: Placement = {},
  env = {},
): Job {
  const launcher = options.launcher?.concat(process.execPath) ?? [
    process.execPath,
    CLI,
    "run",
    "-n",
    `${pes ?? options.pes}`,
  ];
  const usesFabric = options.launcher || transport === "fabric";
  const provider = options.provider ?? (options.launcher ? undefined : DEFAULT_PROVIDER);
  return new Job([...launcher, ...program], {
    PHYLLO_TRANSPORT: transport,
    ...(usesFabric && provider && { PHYLLO_PROVIDER: provider }),
    ...(usesFabric && options.domain && { PHYLLO_DOMAIN: options.domain }),
    ...env,
  });
}

/** Runs `kernel` on every PE of one job, which lasts for the whole row. */
export function phyllo(kernel: Kernel, placement: Placement = {}): Side {
  return {
    label: placement.label ?? "Phyllo",
    kernel,
    obstacle: ({ launcher }) => (launcher && placement.pes ? "it sets its own number of PEs" : undefined),
    async open(options, id) {
      const job = launch(options, [WORKER, ...id], placement);
      const nextLine = lineReader(job.child.stdout);
      return {
        async sample(size, count) {
          job.child.stdin.write(`${size} ${count}\n`);
          for (;;) {
            const figure = /figure=(\S+)/.exec(await job.waitFor(nextLine()));
            if (figure) return Number(figure[1]);
          }
        },
        async close() {
          // Not every launcher passes on the end of its input.
          job.child.stdin.write("end\n");
          await job.finish();
        },
      };
    },
  };
}

/** A side that gets each figure in its own way, such as from a job that it starts with `launch`. */
export function custom(label: string, sample: (options: Options, size: number) => Promise<number>): Side {
  return { label, open: async (options) => ({ sample: (size) => sample(options, size), async close() {} }) };
}

/** The seconds that one call of `action` takes in the driver's own process. */
export async function timeHere(action: () => unknown): Promise<number> {
  const bench = new Bench({ iterations: 1, time: 0, warmup: false, throws: true });
  const [{ result }] = await bench.add("action", action, { async: true }).run();
  if (result.state !== "completed") throw new Error(`the timing ended as ${result.state}`);
  return result.latency.mean / 1000;
}

/** The rows that `define` makes for the default transport, then those for libfabric, whose names end in "-fabric". */
export function onBothTransports(define: (transport: "auto" | "fabric") => Row[]): Row[] {
  const marked = (row: Row) => ({ ...row, name: `${row.name}-fabric`, title: `${row.title}, over libfabric` });
  return [...define("auto"), ...define("fabric").map(marked)];
}
