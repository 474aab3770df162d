import { runSuite } from "./support/jobs.ts";

runSuite("arguments", { pes: [3] });
