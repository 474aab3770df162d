import { setDefaultTimeout } from "bun:test";

// Longer than a job's own limit, so that a hang is reported with the job's output. Bun applies this to the
// first file alone, so scripts/test also passes --timeout.
setDefaultTimeout(90_000);
