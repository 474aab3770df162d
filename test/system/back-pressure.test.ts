// These cases flood PEs with hundreds of megabytes, which takes too long for the quick tests.
import { runSuite } from "../support/jobs.ts";

runSuite("back-pressure", { pes: [3] });
