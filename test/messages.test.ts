import { runSuite } from "./support/jobs.ts";

runSuite("messages", { pes: [1, 2, 3], narrow: { shm: [3], tcp: [2] } });
runSuite("messages", { pes: [2], configs: ["fabric-shm"] });
