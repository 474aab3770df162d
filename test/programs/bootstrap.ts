// Exchanges addresses of many lengths through the launcher alone, twice over, as two worlds in turn would.
import assert from "node:assert/strict";
import { resolveSettings } from "../../src/base/settings.ts";
import { joinJob } from "../../src/bootstrap/join.ts";

const addressOf = (pe, length) =>
  Uint8Array.from({ length: length * (pe % 3) }, (_, i) => Math.imul(i + 1, i + pe) >>> 3);

for (const length of [20, Number(process.argv[2]) || 1500]) {
  const job = await joinJob(resolveSettings());
  const expected = Array.from({ length: job.size }, (_, pe) => addressOf(pe, length));
  assert.deepEqual(await job.allgather(addressOf(job.pe, length)), expected);
  await job.barrier("init");
  await job.close();
  if (job.pe === job.size - 1) console.log(`${job.size} addresses`);
}
