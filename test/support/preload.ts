import { setDefaultTimeout } from "bun:test";

// Longer than a job's own limit, so that a hang is reported with the job's output.
setDefaultTimeout(90_000);
