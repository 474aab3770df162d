// Eight PEs on few cores take too long for the quick tests, which run these suites on 1, 2 and 3.
import { runSuite } from "../support/jobs.ts";

for (const name of ["regions", "messages", "teams"]) runSuite(name, { pes: [8] });
