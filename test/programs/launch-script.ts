// Sends the launcher the lines that its argument lists for this process, in place of calling init.
import { writeSync } from "node:fs";

const number = Number(/^phyllo-\w+-(\d+)/.exec(process.argv0)[1]);
const lines = JSON.parse(process.argv[2])[number];
// A process with no lines is a replacement. It ends the job, which could otherwise go on replacing workers.
if (!lines) process.kill(process.ppid, "SIGTERM");
for (const line of lines ?? []) {
  writeSync(JSON.parse(process.env._PHYLLO_HANDOVER).fd, `${line}\n`);
  await Bun.sleep(1);
}
await Bun.sleep(20);
