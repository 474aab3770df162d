// Each PE starts Phyllo programs of its own, in each way that Bun has.
import { execFileSync } from "node:child_process";
import { init } from "../../src/index.ts";

const hello = `${import.meta.dir}/launch-hello.ts`;
const sizeOf = (output) => JSON.parse(output.toString().split("\n")[0]).size;

const world = await init();
if (world.pe === 1) {
  const sizes = [
    Bun.spawnSync([process.execPath, hello]).stdout,
    execFileSync(process.execPath, [hello]),
    Bun.spawnSync(["sh", "-c", '"$@"; true', "sh", process.execPath, hello]).stdout,
    Bun.spawnSync([process.execPath, hello, '{"pes":3}']).stdout,
  ].map(sizeOf);
  console.log(
    JSON.stringify({
      sizes,
      variables: execFileSync("env")
        .toString()
        .match(/^(PMI_(FD|RANK|SIZE)|PHYLLO_PES)=/gm),
    }),
  );
}
await world.barrier();
