export { type DescribeOptions, describeSuite } from "./describe.ts";
export { type JobOptions, type JobResult, runJob } from "./job.ts";
export { type Cases, type SuiteOptions, suite } from "./suite.ts";
