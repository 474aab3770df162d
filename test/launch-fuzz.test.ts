// Fuzzes what reads from a launcher or a peer: PMI-1, the rendezvous, torchrun's store and the launcher's protocol.
// PHYLLO_TEST_FUZZ=100 makes a hundred times as many runs as the narrow matrix, from a random seed.
import { expect, test } from "bun:test";
import { createConnection } from "node:net";
import { PassThrough } from "node:stream";
import fc from "fast-check";
import { DistributedError } from "../src/base/errors.ts";
import { Bootstrap } from "../src/bootstrap/bootstrap.ts";
import { PmiClient } from "../src/bootstrap/pmi-client.ts";
import { PmiStore } from "../src/bootstrap/pmi-store.ts";
import { TO_LAUNCHER, TO_WORKER } from "../src/bootstrap/protocol.ts";
import { findMaster } from "../src/bootstrap/rendezvous/agent-store.ts";
import { Channel } from "../src/bootstrap/rendezvous/channel.ts";
import { connect } from "../src/bootstrap/rendezvous/handshake.ts";
import { Master } from "../src/bootstrap/rendezvous/master.ts";
import { isAddress, MESSAGES } from "../src/bootstrap/rendezvous/messages.ts";
import { TreeStore } from "../src/bootstrap/rendezvous/tree-store.ts";
import { LineSplitter, parseMessage } from "../src/bootstrap/wire.ts";
import { Coordinator } from "../src/launcher/coordinator.ts";
import { resolveLimits } from "../src/launcher/limits.ts";
import { LocalRegistry } from "../src/launcher/registry.ts";
import { Worker } from "../src/launcher/worker.ts";
import { runJob } from "./support/jobs.ts";
import { byMatrix } from "./support/matrix.ts";
import { pmiServer } from "./support/pmi-server.ts";

const scale = Number(process.env.PHYLLO_TEST_FUZZ ?? byMatrix(1, 5));
const check = (runs, input, property) =>
  fc.assert(fc.asyncProperty(input, property), {
    numRuns: runs * scale,
    seed: process.env.PHYLLO_TEST_FUZZ ? Date.now() : 1,
  });

/** Passes unless `work` fails with an error that is not one of Phyllo's. */
const failsCleanly = (work) => work.catch((error) => expect(error).toBeInstanceOf(DistributedError));

const junk = fc.oneof(
  fc.constantFrom(undefined, null, -1, 0, 1, 2, 3, 0.5, 2 ** 16, 2 ** 53, "", "__proto__", [], {}, [null], { 0: null }),
  fc.jsonValue({ maxDepth: 2 }),
);

/** Lines that are mostly one of `samples`, now and then with junk in a field, cut short, or replaced by noise. */
function linesLike(samples) {
  const mutated = fc.tuple(fc.constantFrom(...samples), fc.nat(), junk).map(([sample, index, value]) => {
    const paths = Object.entries(sample).flatMap(([key, field]) => [
      [key],
      ...(typeof field === "object" ? Object.keys(field).map((inner) => [key, inner]) : []),
    ]);
    const [[key, inner], copy] = [paths[index % paths.length], structuredClone(sample)];
    if (inner === undefined) copy[key] = value;
    else copy[key][inner] = value;
    return JSON.stringify(copy);
  });
  const intact = fc.constantFrom(...samples.map((sample) => JSON.stringify(sample)));
  const cut = fc.tuple(intact, fc.nat(40)).map(([line, length]) => line.slice(0, length));
  const noise = fc.oneof(cut, fc.json({ maxDepth: 1 }), fc.string({ unit: "binary" }));
  const line = fc.oneof({ arbitrary: intact, weight: 6 }, { arbitrary: mutated, weight: 5 }, noise);
  return (maxLength) => fc.array(line, { maxLength, size: "max" });
}

test("lines are the same however a stream is cut, and an endless one is not kept", async () => {
  await check(100, fc.array(fc.string({ unit: fc.constantFrom("a", "é", "\n") })), async (chunks) => {
    const splitter = new LineSplitter();
    expect(chunks.flatMap((chunk) => splitter.take(chunk))).toEqual(chunks.join("").split("\n").slice(0, -1));
  });
  const splitter = new LineSplitter(4);
  expect(["abc", "de", "f\n"].map((chunk) => splitter.take(chunk))).toEqual([[], ["abcde"], ["f"]]);
});

const addressOf = (pe) => Uint8Array.from({ length: 400 * (pe % 3) }, (_, i) => (i * i + pe) % 251);

/** Every PE's result of an allgather in this process, through a PMI server whose replies pass through `tamper`. */
function pmiAllgather(size, tamper) {
  const receivers = [];
  const serve = pmiServer(size, (pe, line) => queueMicrotask(() => receivers[pe](tamper(line))), expect.unreachable);
  const failure = Promise.withResolvers();
  const run = async (pe) => {
    const client = new PmiClient((receive) => {
      receivers[pe] = receive;
      return { send: (line) => serve(pe, line), keepAlive() {} };
    });
    await client.init();
    const store = new PmiStore(pe, size, client);
    const fence = store.fence.bind(store);
    // No launcher ends the others when one PE fails, and none must report the exit of the test's process.
    Object.assign(store, { fence: () => Promise.race([fence(), failure.promise]), finalize: undefined });
    return new Bootstrap(store).allgather(addressOf(pe));
  };
  const results = Promise.all(Array.from({ length: size }, (_, pe) => run(pe)));
  results.catch(failure.reject);
  return Promise.race([results, failure.promise]);
}

test.each([1, 3, 16, 17, 49])("%d PEs exchange values longer than a PMI line", async (size) => {
  const all = Array.from({ length: size }, (_, pe) => addressOf(pe));
  expect(await pmiAllgather(size, (line) => line)).toEqual(all.map(() => all));
});

test("a damaged reply of a PMI server gives an error of Phyllo's, or a value for every PE", async () => {
  const word = fc.oneof(
    fc.constantFrom("", "0", "8", "-1", "9.5", "1e9", "NaN", "=", ":", "9999999:", "1:AAAA"),
    fc.string(),
  );
  const edit = fc.record({ size: fc.constantFrom(2, 17), cmd: fc.nat(5), skip: fc.nat(40), at: fc.nat(), text: word });
  await check(100, edit, async ({ size, cmd, skip, at, text }) => {
    const target = ["response_to_init", "maxes", "my_kvsname", "put_result", "barrier_out", "get_result"][cmd];
    let left = target === "get_result" ? skip * (size - 1) : skip % size;
    const tamper = (line) => {
      if (!line.startsWith(`cmd=${target}`) || left-- !== 0) return line;
      const parts = line.split(/([ =])/);
      return parts.with(at % parts.length, text).join("");
    };
    const results = await failsCleanly(pmiAllgather(size, tamper));
    for (const values of Array.isArray(results) ? results : []) expect(values).toHaveLength(size);
  });
});

const identity = { id: "job" };
const rendezvousLines = linesLike([
  ...[0, 1, 2].map((rank) => ({ type: "hello", rank, size: 3, port: 0, identity, ageMs: 1 })),
  { type: "whoIsMissing" },
  { type: "response", protocol: "phyllo-rendezvous/3", nonce: "00", proof: "00" },
  { type: "contributions", byRank: { 0: { key: "AA==" }, 1: { key: "" } } },
  { type: "lost", rank: 1, message: "lost" },
]);

test("rank 0 outlasts whatever comes to its port, before the handshake or after it", async () => {
  await check(25, fc.array(fc.tuple(fc.boolean(), rendezvousLines(3)), { maxLength: 4 }), async (visits) => {
    const master = new Master({ size: 3, secret: "secret", identity, master: { host: "127.0.0.1", port: 0 } });
    const address = { host: "127.0.0.1", port: await master.listener.open("127.0.0.1", 0) };
    for (const [authenticates, lines] of visits) {
      const channel = authenticates ? await connect(address, "secret", 10_000) : new Channel(createConnection(address));
      // Rank 0 would print a line for each hello of another job.
      const ours = lines.filter(
        (line) => parseMessage(MESSAGES, line)?.type !== "hello" || line.includes('{"id":"job"}'),
      );
      channel.socket.end(ours.map((line) => `${line}\n`).join(""));
      await channel.closed;
    }
    const channel = await connect(address, "secret", 10_000);
    channel.send({ type: "hello", rank: 1, size: 3, port: 0, identity, ageMs: 1 });
    channel.send({ type: "whoIsMissing" });
    expect((await channel.receive()).type).toBeOneOf(["missing", "refusal"]);
    await Promise.all([channel.close(), master.close()]);
  });
});

test("a neighbour in the tree that sends junk fails the allgather with an error of Phyllo's", async () => {
  await check(100, fc.tuple(fc.nat(1), rendezvousLines(2)), async ([pe, lines]) => {
    const socket = Object.assign(new PassThrough(), { unref() {} });
    const link = Object.assign(new Channel(socket), { send() {} });
    const store = new TreeStore(pe, 2, new Map([[1 - pe, link]]));
    socket.end(lines.map((line) => `${line}\n`).join(""));
    store.put("key", Uint8Array.of(1));
    await failsCleanly(
      store.fence().then(() => [0, 1].map((rank) => expect(store.get(rank, "key")).toBeInstanceOf(Uint8Array))),
    );
  });
});

test("whatever torchrun's store answers gives a valid address or none", async () => {
  let answer: Uint8Array;
  using store = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data: (socket) => void socket.end(answer) } });
  const framed = (text) =>
    Buffer.concat([Buffer.of(0, Buffer.byteLength(text), 0, 0, 0, 0, 0, 0, 0), Buffer.from(text)]);
  const part = fc.oneof(fc.constantFrom("127.0.0.1", "::1", "0", "80", "65536", "1.5", "-1", "Infinity"), fc.string());
  const addresses = fc.tuple(part, part).map((parts) => framed(parts.join(" ")));
  const find = (bytes) => {
    answer = bytes;
    return findMaster({ host: "127.0.0.1", port: store.port }, 10_000);
  };
  expect(await find(framed("::1 80"))).toEqual({ host: "::1", port: 80 });
  await check(40, fc.oneof(addresses, fc.uint8Array({ minLength: 1 })), async (bytes) => {
    const found = await find(bytes);
    if (found) expect(isAddress(found) && found.port > 0).toBe(true);
  });
});

// None names a discovery server, so that no run connects to anything.
const launcherLines = linesLike([
  ...[0, 1, 2].map((generation) => ({ type: "fence", generation, contribution: { key: "AA==" } })),
  { type: "arrived", configuration: { minWorkers: 1, healthCheckMs: 1000, timeoutMs: 1000 } },
  { type: "waiting", fault: "a loss" },
  ...["whoIsAbsent", "finished", "training", "waiting"].map((type) => ({ type })),
  { type: "progress", commits: 1 },
  { type: "failed", outcome: { failure: "boom", exitCode: 3 } },
  { type: "exiting", status: 0 },
]);

test("the launcher answers any sequence of messages with valid ones, and then rests", async () => {
  const senders = fc.array(fc.nat(2), { minLength: 60, maxLength: 60 });
  await check(100, fc.tuple(fc.boolean(), launcherLines(60), senders), async ([elastic, lines, senders]) => {
    const sent = [];
    const process = { send: (line) => sent.push(line), signal() {} };
    const workers = [0, 1, 2].map((number) => new Worker(number, process, false));
    const pool = { workers: new Set(workers), host: "host", resetBackoff() {} };
    let updates = 0;
    const updated = () => ++updates > 10_000 && coordinator.retire();
    const coordinator = new Coordinator(pool, { updated, ended() {} });
    if (elastic) coordinator.openElastic(resolveLimits({}), (_, __, listener) => new LocalRegistry(listener));
    else coordinator.openFixed(workers.length);
    for (const [i, line] of lines.entries()) {
      const [message, worker] = [parseMessage(TO_LAUNCHER, line), workers[senders[i]]];
      if (!pool.workers.has(worker)) continue;
      if (message) worker.hear(message);
      if (message) coordinator.hear(worker, message);
      else if (i % 8 === 0 && pool.workers.delete(worker)) coordinator.publish();
      await new Promise(setImmediate);
    }
    coordinator.retire();
    expect(updates).toBeLessThan(10_000);
    expect(sent.filter((line) => !parseMessage(TO_WORKER, line))).toEqual([]);
  });
});

test("a job whose PEs send anything at all ends with no error of the launcher's own", async () => {
  await check(4, fc.tuple(launcherLines(6), launcherLines(6)), async (scripts) => {
    const { stderr } = await runJob("launch-script", { args: [JSON.stringify(scripts)], timeoutMs: 30_000 });
    expect(stderr).not.toMatch(/src\/(launcher|bootstrap)\//);
  });
});

test("a PE that writes to its launcher's descriptor by mistake is named", async () => {
  const stderr = "phyllo: PE 1 wrote to a descriptor that belongs to its launcher, and was killed\n";
  expect(await runJob("launch-script", { args: ['[[], ["a log line"]]'] })).toMatchObject({ stderr });
});
