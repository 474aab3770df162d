// PE 1 fails as the argument says, while PE 0 waits in a barrier and PE 2 spins where no handler can run.

import { FIXED_RANK } from "../../src/bootstrap/parent.ts";
import { init } from "../../src/index.ts";

const how = process.argv[2];
const spin = () => {
  for (const end = Date.now() + 30_000; Date.now() < end; ) Bun.sleepSync(5);
};
const announce = () => console.log(`failing at ${Date.now()}`);

process.on("SIGTERM", () => {});
process.on("SIGINT", () => console.log("interrupted"));
console.log(`pid ${process.pid}`);
if (how === "stall before init") {
  console.log("ready");
  spin();
}
if (how === "exit before init" && FIXED_RANK.pe === 1) {
  announce();
  process.exit(0);
}

const world = await init();
if (world.pe === 0) console.log(`pid ${Bun.spawn(["sleep", "30"]).pid}`);
await world.barrier();
console.log("ready");

const failures = {
  throw() {
    throw new RangeError("boom");
  },
  timer: () => setTimeout(failures.throw),
  rejection: () => void Promise.reject(new RangeError("boom")),
  "exit 3": () => process.exit(3),
  "exit 0": () => process.exit(0),
  kill: () => process.kill(process.pid, "SIGKILL"),
  abort: () => world.abort("out of cheese = stop", 7),
};
if (world.pe === 1 && how in failures) {
  announce();
  failures[how]();
}
if (world.pe === 2) spin();
await world.barrier();
