// usage: horovod.ts SCENE [CONFIG], where CONFIG is a file's path or JSON.
import { init } from "../../src/horovod/index.ts";

const [scene, config] = process.argv.slice(2);
const hvd = await init(config?.startsWith("{") ? JSON.parse(config) : config);
const reduce = (name: string) => hvd.allreduce(name, Float32Array.of(1), { op: "sum" });

const scenes = {
  async "no shutdown"() {
    const again = await init().catch((error) => error.kind);
    console.log(`${hvd.rank()}/${hvd.size()} ${hvd.localRank()}/${hvd.localSize()} ${await reduce("x")} ${again}`);
  },
  async "one ends early"() {
    if (hvd.rank() === 0) await reduce("lonely");
  },
  async "one skips a barrier"() {
    if (hvd.rank() === 0) await hvd.team.barrier();
  },
  async stall() {
    const early = ["a", "b"].slice(hvd.rank()).map(reduce);
    // The others submit the rest only once rank 0 has reported.
    if (hvd.rank() === 0) {
      const { promise, resolve } = Promise.withResolvers();
      const print = console.error;
      console.error = (report) => resolve(print(report));
      await promise;
    }
    await hvd.team.barrier();
    await Promise.all([...early, ...["a", "b"].slice(0, hvd.rank()).map(reduce)]);
  },
  async "names differ"() {
    await reduce(`loss ${hvd.rank()}`);
  },
  async busy() {
    if (hvd.rank() === 1) Bun.sleepSync(20_000);
    await reduce("a");
  },
  async timeline() {
    for (let step = 0; step < 10; step++) await Promise.all(['"}],\n\\', "plain"].map(reduce));
    await hvd.shutdown();
    console.log(hvd.stats().timelineEvents);
  },
  async "large steps"() {
    const optimizer = hvd.distributedOptimizer(() => {});
    const w = new Float32Array(1e6).map((_, index) => Math.sin(index));
    for (let step = 0; step < 3; step++) await optimizer.step({ w });
  },
  async "large allgather"() {
    await hvd.allgather("all", new Float32Array(1e6));
  },
  async "frames of a large allreduce"() {
    const before = hvd.team.stats().framesSent;
    await hvd.allreduce("sum", hvd.team.buffer("f32", 1e6));
    if (hvd.rank() === 0) console.log(hvd.team.stats().framesSent - before);
  },
  async crash() {
    await hvd.distributedOptimizer(() => {}).step({ w: new Float32Array(8) });
    await Bun.sleep(150);
    await hvd.team.barrier();
    process.kill(process.pid, "SIGKILL");
  },
};
await scenes[scene]();
