import { runSuite } from "./support/jobs.ts";

runSuite("regions", { pes: [1, 2, 3], narrow: { shm: [3], tcp: [2] } });
runSuite("regions", { pes: [2], configs: ["fabric-shm"] });
runSuite("write-log", { pes: [2], configs: ["shm"] });
runSuite("regions-portable", { pes: [2], configs: ["shm"], narrow: {} });
