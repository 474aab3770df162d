import type { Row } from "../harness/row.ts";
import { arrayRows } from "./arrays.ts";
import { collectiveRows } from "./collectives.ts";
import { elasticRows } from "./elastic.ts";
import { fusionRows } from "./fusion.ts";
import { irregularRows } from "./irregular.ts";
import { jobRows } from "./jobs.ts";
import { messageRows } from "./messages.ts";
import { regionRows } from "./regions.ts";

/** Every benchmark, by group, in the order of the report. */
export const groups: Record<string, Row[]> = {
  regions: regionRows,
  messages: messageRows,
  collectives: collectiveRows,
  irregular: irregularRows,
  arrays: arrayRows,
  horovod: fusionRows,
  jobs: jobRows,
  elastic: elasticRows,
};

export const rows = Object.values(groups).flat();
