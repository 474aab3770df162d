// Exchanges cards of many lengths through the launcher alone, twice over, as two worlds in turn would.
import assert from "node:assert/strict";
import { resolveSettings } from "../../src/base/settings.ts";
import { joinJob } from "../../src/bootstrap/join.ts";

const cardOf = (pe, length) => Uint8Array.from({ length: length * (pe % 3) }, (_, i) => Bun.hash.crc32(`${pe} ${i}`));

for (const length of [20, 1500]) {
  const job = await joinJob(resolveSettings());
  const expected = Array.from({ length: job.size }, (_, pe) => cardOf(pe, length));
  assert.deepEqual(await job.allgather(cardOf(job.pe, length)), expected);
  await job.barrier("init");
  await job.close();
  if (job.pe === job.size - 1) console.log(`${job.size} cards`);
}
