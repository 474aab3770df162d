// The last PE misbehaves in the way that the argument names. Each PE prints the errors that it gets.
import { AtomicArray, activeMessage, init, Region, registerReduction } from "phyllo";
import { contextOf } from "../../src/runtime/team-context.ts";

const world = await init();
const late = world.pe === world.size - 1;
const print = ({ kind, pes, message }) => console.log(JSON.stringify({ pe: world.pe, kind, pes, message }));
const team = await world.split(0);

const scenarios = {
  async busy() {
    await Region.create(team, "u8", 8);
    await team.allreduce(new Float32Array(4), "max");
    if (late) Bun.sleepSync(1200);
    await team.broadcast(1, 0);
  },
  async scalars() {
    for (let step = 0; step < 5000; step++) await team.allreduce(step, "min");
    if (late) Bun.sleepSync(1000);
    await team.barrier();
  },
  async timeout() {
    const release = Promise.withResolvers();
    const gaveUp = activeMessage(world, "gaveUp", () => release.resolve());
    if (late) await release.promise;
    await team.allreduce(new Float32Array(100_000)).catch(print);
    if (!late) gaveUp.send(world.size - 1);
    await team.barrier().catch(print);
  },
  async divided() {
    const ping = activeMessage(world, "ping", () => "pong");
    if (!late) return await team.barrier().catch(print);
    // Stands for arriving in the instant in which the others time out, which no sleep can hit every time.
    contextOf(team).passBarrier();
    await Bun.sleep(600);
    console.log(await ping.call(0), await ping.call(0));
  },
  async restless() {
    let stop = false;
    const bounce = activeMessage(team, "bounce", () => void (stop || bounce.send((team.pe + 1) % team.size)));
    bounce.send(0);
    await team.barrier().catch(print);
    stop = true;
  },
  async slow() {
    let stop = false;
    const bounce = activeMessage(team, "bounce", async () => {
      await Bun.sleep(500);
      if (!stop) bounce.send((team.pe + 1) % team.size);
    });
    bounce.send((team.pe + 1) % team.size);
    await team.barrier().catch(print);
    stop = true;
  },
  async polling() {
    let stop = false;
    const ask = activeMessage(team, "ask", () => {});
    const poll = async () => {
      while (!stop) await ask.call((team.pe + 1) % team.size);
    };
    await Promise.all([
      poll(),
      team
        .barrier()
        .catch(print)
        .finally(() => (stop = true)),
    ]);
  },
  async detach() {
    let go = Promise.withResolvers();
    const detached = activeMessage(world, "detached", () => go.resolve());
    for (const start of [
      (own, data) => own.allreduce(data),
      (own, data) => own.allgather(data),
      (own, data) => own.alltoall(own.worldPes.map(() => data)),
    ]) {
      go = Promise.withResolvers();
      const own = await world.split(0);
      const data = new Float32Array(100_000);
      if (!late) await go.promise;
      const call = start(own, data).catch(print);
      if (late) {
        data.buffer.transfer();
        detached.sendAll();
      }
      await call;
      await world.barrier();
    }
  },
  async nested() {
    const array = await AtomicArray.create(team, "u8", team.size);
    const started = Promise.withResolvers();
    const queued = started.promise.then(() => team.allreduce(1));
    const body = () => started.resolve() ?? queued;
    await array.distIter().forEach(body).catch(print);
  },
  async unregistered() {
    const array = await AtomicArray.create(team, "u8", team.size);
    if (team.pe === 0) {
      registerReduction(team, "least", Math.min);
      await array.reduce("least").catch(print);
    }
    await team.barrier();
  },
  async ends() {
    if (!late) await world.allreduce(1);
  },
};

await scenarios[process.argv[2]]();
