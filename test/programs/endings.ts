// Programs that leave their world open, or whose `using` scope ends before the job does. The first argument picks one.
import { AtomicArray, activeMessage, Darc, init, Region } from "../../src/index.ts";

const world = await init();
const last = world.size - 1;

const sum = (view) => view.reduce((total, element) => total + element, 0);
const early = activeMessage(world, "early", () => sum(mine) + table.local[0] + log.value);
using region = await Region.create(world, "u32", 100);
using table = await AtomicArray.create(world, "u32", world.size, { fill: 70 });
using log = await Darc.create(world, 7, { onDrop() {} });
const mine = region.local.fill(7);
await world.barrier();

const programs = {
  async "top level"() {
    // The module has ended by now, on this PE too.
    await Bun.sleep(20);
    Bun.gc(true);
    await world.barrier();
    if (world.pe === 0) console.log((await Bun.sleep(100).then(() => early.callAll())).join());
  },

  /** Each PE in turn is idle until the next one wakes it. */
  async "relay race"() {
    for (let lap = 0; lap < 3; lap++) {
      const baton = Promise.withResolvers();
      const pass = activeMessage(world, `baton ${lap}`, baton.resolve);
      const legs = world.pe === last ? 0 : await baton.promise;
      await Bun.sleep(15);
      if (world.pe > 0) pass.send(world.pe - 1, legs + 1);
      const total = await world.allreduce(legs, "max");
      if (world.pe === 0) console.log(total);
    }
  },

  async "long work"() {
    const woken = Promise.withResolvers();
    const wake = activeMessage(world, "wake", woken.resolve);
    const busy = await world.subteam([0, 1]);
    if (!busy) console.log(await woken.promise);
    for (const end = performance.now() + 1300; busy && (await busy.allreduce(+(performance.now() < end))); )
      await Bun.sleep(1);
    if (world.pe === 0) wake.send(last, "woken");
    await world.barrier();
  },

  /** PE 0 has nothing left but a slow handler, which outlasts the grace that PEs in a collective give an idle one. */
  async "slow answer"() {
    const answered = Promise.withResolvers();
    const answer = activeMessage(world, "answer", answered.resolve);
    const ask = activeMessage(world, "ask", () => Bun.sleep(1300).then(() => answer.send(1, "answered")));
    if (world.pe === 1) {
      ask.send(0);
      console.log(await answered.promise);
    }
    await world.barrier();
  },

  async "ends early"() {
    if (world.pe < last) await world.barrier();
  },

  async "explicit shutdown"() {
    if (world.pe === 0) await Bun.sleep(50).then(() => world.shutdown());
  },

  async "held Darcs"() {
    const lines = [];
    const write = activeMessage(world, "write", (line) => void lines.push(line));
    const team = await world.split(0);
    const order = [];
    const onDrop = (name) => order.push(name) && Bun.sleep(5).then(() => write.send(0, `${name} ${mine[0]}`));
    globalThis.held = [await Darc.create(team, "team", { onDrop }), await Darc.create(world, "world", { onDrop })];
    if (world.pe === 0) process.on("exit", () => console.log(order.join(), lines.sort().join()));
  },

  /** With a time-out, whose half is how long the throttle waits for a handler to settle. */
  async "needs later messages"() {
    const all = Promise.withResolvers();
    let count = 0;
    const gather = activeMessage(world, "gather", () => (++count === 70 ? all.resolve() : all.promise));
    const block = new Uint8Array(2 ** 19);
    for (let left = world.pe === 1 ? 70 : 0; left > 0; left--) if (!gather.send(0, block)) await world.flush();
    if (world.pe === 0) console.log(await all.promise.then(() => count));
  },
};

void programs[process.argv[2]]();
