import { runSuite } from "./support/jobs.ts";

runSuite("array-model", { pes: [1, 2, 3, 5] });
runSuite("array-algorithms", { pes: [3] });
runSuite("array-operations", { pes: [3] });
runSuite("array-locks", { pes: [3] });
runSuite("array-handles", { pes: [3] });
