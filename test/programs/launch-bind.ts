import { readFileSync } from "node:fs";
import { init } from "../../src/index.ts";

function allowed() {
  const list = /Cpus_allowed_list:\s*(.*)/.exec(readFileSync("/proc/thread-self/status", "utf8"))[1];
  return list.split(",").flatMap((run) => {
    const [first, last = first] = run.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, i) => first + i);
  });
}

const world = await init();
const during = await world.allgather(allowed());
await world.shutdown();
if (world.pe === 0) console.log(JSON.stringify({ during, after: allowed() }));
