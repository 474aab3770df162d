import { runSuite } from "./support/jobs.ts";

runSuite("array-model", { pes: [1, 2, 3, 5], narrow: { shm: [3], tcp: [2] } });
runSuite("array-algorithms", { pes: [3], narrow: { shm: [3] } });
runSuite("array-operations", { pes: [2, 3], narrow: { shm: [2] } });
runSuite("array-locks", { pes: [3], narrow: { shm: [3] } });
runSuite("array-handles", { pes: [2, 3], narrow: { shm: [2] } });
runSuite("array-rdma", { pes: [2, 3], configs: ["tcp"], narrow: { tcp: [2] } });
