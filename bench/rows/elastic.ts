import { join } from "node:path";
import { custom, launch, onBothTransports } from "../harness/ours.ts";
import type { Row } from "../harness/row.ts";

const PROGRAM = join(import.meta.dir, "../programs/elastic.ts");

export const elasticRows: Row[] = onBothTransports((transport) => [
  {
    name: "elastic",
    title: "from the kill of one of 3 workers to the next step, with 1 MiB of state",
    ours: {
      ...custom("Phyllo", async (options) => {
        const program = [PROGRAM, join(options.scratch, "killed-at")];
        return Number(await launch(options, program, { pes: 3, transport }, { PHYLLO_MIN_NP: "2" }).finish());
      }),
      obstacle: ({ launcher }) => (launcher ? "it needs Phyllo's own launcher" : undefined),
    },
    pace: "run",
    target: { figure: 1 },
  },
]);
