// One rank of a process group. Prints a line of JSON for each group that it forms, or the error that it gets.
import { initProcessGroup } from "../../src/training/index.ts";

const { rounds = 1, next, ...options } = JSON.parse(process.argv[2] ?? "{}");
const say = (value) => console.log(JSON.stringify(value));
const describe = ({ kind, message, pes }) => ({ kind, message, pes });

try {
  for (let round = 0; round < rounds; round++) {
    const group = await initProcessGroup(options);
    say({ rank: group.rank, backend: group.backend, sum: await group.allreduce(group.rank + 1) });
    if (next === "wait") await Bun.stdin.text();
    if (next === "throw in a timer") {
      setTimeout(() => JSON.parse("stray"));
      await Bun.sleep(60_000);
    }
    if (next === "lose the last") {
      await group.barrier();
      await group.recv(group.worldSize - 1).catch((error) => say(describe(error)));
      await group.destroy();
      const rest = await initProcessGroup({ ...options, worldSize: group.worldSize - 1 });
      say({ sum: await rest.allreduce(1) });
      await rest.destroy();
    }
    if (next === "die") {
      await group.barrier();
      await Bun.sleep(100);
      process.kill(process.pid, "SIGKILL");
    }
    await group.destroy();
  }
} catch (error) {
  say(describe(error));
  process.exitCode = 1;
}
