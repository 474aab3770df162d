// Prints the resident bytes of each PE after a moment's rest, or with --bare those of Bun without Phyllo.
import { residentBytes } from "../harness/tools.ts";

const world = process.argv.includes("--bare") ? undefined : await (await import("phyllo")).init();
await world?.barrier();
await Bun.sleep(100);
console.log(`resident=${residentBytes("VmRSS")}`);
