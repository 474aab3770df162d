import { afterAll, describe, expect, test } from "bun:test";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CONFIGS, configs, programPath, ROOT, runJob } from "./support/jobs.ts";
import { byMatrix } from "./support/matrix.ts";

const children = [];
afterAll(() => {
  for (const child of children.splice(0)) child.kill("SIGKILL");
});

async function listen(serve = (socket) => socket.on("error", () => {})) {
  const server = createServer(serve).unref();
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server;
}

/** Below the ports that Linux hands out by itself, one of which another case could take before rank 0 listens. */
let nextPort = 10_000 + 100 * (process.pid % 200);

async function freePort() {
  for (;;) {
    const [server, port] = [createServer(), nextPort++];
    if (!(await once(server.listen(port, "127.0.0.1"), "listening").catch(() => false))) continue;
    await once(server.close(), "close");
    return port;
  }
}

function start(port, rank, size, options = {}, env = {}, program = "group-meet") {
  const place = { RANK: `${rank}`, WORLD_SIZE: `${size}`, MASTER_ADDR: "127.0.0.1", MASTER_PORT: `${port}` };
  const child = Bun.spawn([process.execPath, programPath(program), JSON.stringify(options)], {
    // The ranks get their options as arguments, which therefore differ.
    env: { ...process.env, ...place, PHYLLO_JOB_ID: "test", ...env },
    stdio: ["pipe", "pipe", "pipe"],
    timeout: 30_000,
  });
  children.push(child);
  return child;
}

const linesOf = async (child) => Bun.JSONL.parse(await child.stdout.text());
const lastLines = (ranks) => Promise.all(ranks.map(async (child) => (await linesOf(child)).at(-1)));
const firstOf = async (stream) => Buffer.from((await stream.getReader().read()).value).toString();

/** Connects to rank 0 once it listens. */
async function reach(port) {
  for (let tries = 0; tries < 2000; tries++, await Bun.sleep(10)) {
    const socket = connect(port, "127.0.0.1").on("error", () => {});
    if (await once(socket, "connect").catch(() => false)) return socket;
  }
  throw new Error("rank 0 never listened");
}

const failure = (kind, pattern, pes = expect.anything()) => ({ kind, message: expect.stringMatching(pattern), pes });

// These come first, so that the other cases run while they wait.
describe.concurrent("timeoutMs, or 5 s if that is more, bounds the wait for", () => {
  test("the ranks that have not come, first as a warning and then as an error", async () => {
    const port = await freePort();
    const master = start(port, 0, 4, {}, { PHYLLO_STALL_WARNING: "50ms" });
    expect(await firstOf(master.stderr)).toMatch(/rank 0 is still waiting: ranks .*3 did not come/);
    const expected = failure("communication", "ranks 1, 3 did not come to 127.0.0.1", [1, 3]);
    expect(await lastLines([start(port, 2, 4, { timeoutMs: 1000 })])).toEqual([expected]);
  });

  test("a rank 0 that never comes, or waits in vain", async () => {
    const ranks = await Promise.all([1, 0].map(async (rank) => start(await freePort(), rank, 2, { timeoutMs: 1000 })));
    const expected = [0, 1].map((rank) => failure("communication", `rank ${rank} did not come .* within [56]`, [rank]));
    expect(await lastLines(ranks)).toEqual(expected);
  });

  const late = (env) => runJob("late-init", { args: ["30000"], settings: { timeoutMs: 100 }, env });
  const ended = (reason) => ({ exitCode: 1, stderr: expect.stringMatching(reason) });

  test.each([
    ["a fixed job", {}, /timed out after 5 s \(timeoutMs\): init waits for PE 1\n$/],
    ["an elastic job", { PHYLLO_MIN_NP: "1" }, /after 5 s only 1 of the 2 initial workers had started\n$/],
  ])("a PE that does not come to %s", async (_, env, reason) => {
    expect(await late(env)).toMatchObject(ended(reason));
  });

  test("an etcd that is down", async () => {
    using etcd = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: () => new Response("", { status: 503 }) });
    expect(await late({ PHYLLO_DISCOVERY_SERVER: etcd.url.host })).toMatchObject(
      ended(/for 5 s this host could not reach etcd/),
    );
  });
});

describe.concurrent("ranks with no launcher", () => {
  test("meet in any order, and again after destroy", async () => {
    const port = await freePort();
    const ranks = [5, 2, 4, 0, 3, 1].map((rank) => start(port, rank, 6, { rounds: 3 }));
    for (const child of ranks) {
      expect(await linesOf(child)).toMatchObject(Array(3).fill({ backend: "shm", sum: 21 }));
      expect(await child.exited).toBe(0);
    }
  });

  test("take options over variables", async () => {
    const masterPort = await freePort();
    const ranks = [0, 1].map((rank) => start(1, 8, 9, { rank, worldSize: 2, masterAddr: "localhost", masterPort }));
    expect(await lastLines(ranks)).toMatchObject([0, 1].map((rank) => ({ rank, sum: 3 })));
  });

  test("end at an uncaught error, even while the program awaits", async () => {
    expect(await start(1, 0, 1, { next: "throw in a timer" }).exited).toBe(1);
  });

  test("leave rank 0's address in the store that holds the port, as under torchrun", async () => {
    // As much of c10d's TCPStore as one key needs. A request is a byte, and then texts behind their 8-byte lengths.
    const stored = Promise.withResolvers();
    const store = await listen((socket) => {
      socket.on("error", () => {});
      socket.on("data", async (bytes) => {
        if (bytes[0] === 3) return socket.write(await stored.promise);
        const valueAt = 14 + Number(bytes.readBigUInt64LE(6));
        if (bytes[5] === 1) stored.resolve(bytes.subarray(valueAt, valueAt + 8 + bytes.readUInt32LE(valueAt)));
        await stored.promise;
        socket.write(Buffer.of(0));
      });
    });
    const env = { TORCHELASTIC_USE_AGENT_STORE: "True", TORCHELASTIC_RUN_ID: "none", LOCAL_WORLD_SIZE: "2" };
    const ranks = [1, 0].map((rank) => start(store.address().port, rank, 2, {}, env));
    expect(await lastLines(ranks)).toMatchObject([{ sum: 3 }, { sum: 3 }]);
    store.close();
  });

  test("meet in plain init() too", async () => {
    const port = await freePort();
    const ranks = [0, 1, 2].map((rank) => start(port, rank, 3, {}, {}, "bootstrap"));
    expect(await ranks[2].stdout.text()).toBe("3 addresses\n3 addresses\n");
    expect(await Promise.all(ranks.map((child) => child.exited))).toEqual([0, 0, 0]);
  });

  for (const config of configs(byMatrix(["shm"], ["shm", "tcp"]))) {
    test(`survive the loss of a rank on ${config}, and form a smaller group`, async () => {
      const port = await freePort();
      const backend = CONFIGS[config].transport;
      const ranks = [0, 1, 2].map((rank) =>
        start(port, rank, 3, { backend, next: rank < 2 ? "lose the last" : "die" }),
      );
      for (const child of ranks.slice(0, 2)) {
        expect(await linesOf(child)).toMatchObject([
          { backend, sum: 6 },
          { kind: "network", pes: expect.arrayContaining([2]) },
          { sum: 2 },
        ]);
      }
    });
  }

  test("are not disturbed by strays, nor by a rank with another secret", async () => {
    const port = await freePort();
    const env = { PHYLLO_SECRET: "open sesame" };
    const master = start(port, 0, 2, {}, env);
    const hello = '{"type":"hello","rank":1,"size":9}\n';
    const strays = [];
    for (const text of ["", "GET / HTTP/1.1\r\n\r\n", "null\n", hello, "x".repeat(5000)]) {
      strays.push(await reach(port));
      strays.at(-1).write(text);
    }
    const [outsider] = await lastLines([start(port, 1, 2, {}, { PHYLLO_SECRET: "open barley" })]);
    expect(outsider).toMatchObject({ kind: "configuration", message: expect.stringMatching("PHYLLO_SECRET differs") });
    expect(await lastLines([master, start(port, 1, 2, {}, env)])).toMatchObject([{ sum: 3 }, { sum: 3 }]);
    for (const stray of strays) stray.destroy();
  });

  test("never send the secret", async () => {
    const port = await freePort();
    const env = { PHYLLO_SECRET: "open sesame" };
    let traffic = "";
    const relay = await listen((caller) => {
      const callee = connect(port, "127.0.0.1");
      for (const socket of [caller, callee]) {
        socket.on("data", (bytes) => (traffic += bytes)).on("error", () => caller.destroy());
      }
      caller.pipe(callee).pipe(caller);
    });
    const ranks = [start(port, 0, 2, {}, env), start(relay.address().port, 1, 2, {}, env)];
    expect(await lastLines(ranks)).toMatchObject([{ sum: 3 }, { sum: 3 }]);
    expect(traffic).toContain("welcome");
    for (const form of ["utf8", "hex", "base64url"])
      expect(traffic).not.toContain(Buffer.from("open sesame").toString(form));
    relay.close();
  });
});

describe.concurrent("two jobs on one port", () => {
  const folder = mkdtempSync(join(tmpdir(), "phyllo-"));
  afterAll(() => rmSync(folder, { recursive: true }));
  const program = (path, text) => {
    writeFileSync(join(folder, path), `import "${programPath("group-meet")}"; ${text}`);
    return join(folder, path);
  };
  const unnamed = { PHYLLO_JOB_ID: "", SLURM_JOB_ID: "7" };

  test("stay apart, and each refused rank is told what differed", async () => {
    const port = await freePort();
    const own = program("train.ts", "");
    const master = start(port, 0, 2, {}, unnamed, own);
    (await reach(port)).destroy();
    const strangers = [
      start(port, 1, 2, {}, unnamed, program("other.ts", "// edited")),
      start(port, 1, 3, { rounds: 1 }, unnamed, own),
      start(port, 1, 2, {}, { ...unnamed, SLURM_JOB_ID: "8" }, own),
      start(port, 0, 2, {}, { PHYLLO_JOB_ID: "b" }, own),
    ];
    const differences = [
      "the contents of their entry files differ",
      "their arguments differ",
      "their scheduler's jobs differ \\('SLURM_JOB_ID=7' and 'SLURM_JOB_ID=8'\\)",
      "their job ids differ \\(none and 'b'\\)",
    ];
    expect(await lastLines(strangers)).toEqual(
      differences.map((what) => failure("configuration", `different jobs: ${what}\\. .*PHYLLO_JOB_ID`)),
    );
    // The file's name and place are no part of the identity.
    const copy = start(port, 1, 2, {}, unnamed, program("copy.ts", ""));
    expect(await lastLines([master, copy])).toMatchObject([{ sum: 3 }, { sum: 3 }]);
    expect(await master.stderr.text()).toContain("and a second rank 0 belong to different jobs");
  });

  test("are one job if they have one id, whatever else differs", async () => {
    const port = await freePort();
    const ranks = [0, 1].map((rank) =>
      start(port, rank, 2, { rank }, { SLURM_JOB_ID: `${rank}` }, program(`${rank}.ts`, `// ${rank}`)),
    );
    expect(await lastLines(ranks)).toMatchObject([{ sum: 3 }, { sum: 3 }]);
  });

  const held = join(folder, "held.ts");
  writeFileSync(held, `await Bun.stdin.text(); await import("${programPath("group-meet")}");`);

  test.each(byMatrix([1], [0, 1]))(
    "with one identity both end, if a second rank %d was running at the start",
    async (rank) => {
      const port = await freePort();
      const rival = start(port, rank, 2, {}, {}, held);
      const ranks = [0, 1].map((rank) => start(port, rank, 2, { next: "wait" }));
      await firstOf(ranks[1].stdout);
      rival.stdin.end();
      expect(await lastLines([rival])).toEqual([failure("processGroup", "duplicate rank", [rank])]);
      if (rank > 0) await start(port, 0, 2).exited;
      for (const child of ranks) {
        expect(await child.exited).toBe(1);
        expect(await child.stderr.text()).toContain("some ranks of this group may be its own");
      }
    },
  );

  test("a first rank 0 that is busy still hears of the second", async () => {
    const port = await freePort();
    const busy = join(folder, "busy.ts");
    const meet = `await (await import("${ROOT}/src/training/index.ts")).initProcessGroup()`;
    // Rank 1 wakes after rank 0 has exited, and so meets the loss and the abort at once.
    const work = "Bun.sleepSync(1500 + 1000 * process.env.RANK)";
    writeFileSync(busy, `${meet}; console.log("met"); ${work}; await Bun.stdin.text();`);
    const rival = start(port, 0, 2, {}, {}, held);
    const ranks = [0, 1].map((rank) => start(port, rank, 2, {}, {}, busy));
    await firstOf(ranks[0].stdout);
    rival.stdin.end();
    expect(await lastLines([rival])).toEqual([failure("processGroup", "duplicate rank", [0])]);
    expect(await Promise.all(ranks.map((child) => child.exited))).toEqual([1, 1]);
  });
});

describe.concurrent("the rendezvous reports", () => {
  test("a port in use", async () => {
    const holder = await listen((socket) => socket.end("hello\n"));
    const { port } = holder.address();
    expect(await lastLines([start(port, 0, 2)])).toEqual([failure("configuration", `:${port}: the port is in use`)]);
    holder.close();
  });

  for (const twice of [0, 1]) {
    test(`two of rank ${twice}`, async () => {
      const port = await freePort();
      const ranks = [start(port, 0, 3)];
      (await reach(port)).destroy();
      ranks.push(...(twice ? [1, 1] : [0]).map((rank) => start(port, rank, 3)));
      expect(await lastLines(ranks)).toEqual(ranks.map(() => failure("processGroup", "duplicate rank", [twice])));
    });
  }

  test("duplicates that start later, to them alone", async () => {
    const port = await freePort();
    const ranks = [0, 1].map((rank) => start(port, rank, 2, { next: "wait" }));
    await firstOf(ranks[1].stdout);
    for (const rank of [1, 0]) {
      expect(await lastLines([start(port, rank, 2)])).toEqual([failure("processGroup", "duplicate rank", [rank])]);
    }
    expect(await firstOf(ranks[0].stderr)).toContain("a second rank 0 of the same job came");
    for (const child of ranks) child.stdin.end();
    expect(await Promise.all(ranks.map((child) => child.exited))).toEqual([0, 0]);
  });

  test("sizes that disagree", async () => {
    const port = await freePort();
    const expected = failure("processGroup", "rank 0 has 2, but rank 1 has 3", [1]);
    expect(await lastLines([start(port, 0, 2), start(port, 1, 3)])).toEqual([expected, expected]);
  });

  test("settings that are missing or wrong", async () => {
    const port = await freePort();
    const ranks = [
      // Not loopback, and yet nowhere but this host.
      start(port, 1, 2, { masterAddr: "0.0.0.0", timeoutMs: 100 }),
      start(port, 2, 2),
      start("http", 0, 2),
      start(port, 0, 2, {}, { MASTER_ADDR: "" }),
      start(port, 0, 1, { world_size: 1 }),
    ];
    const patterns = [
      "Set PHYLLO_SECRET",
      "RANK .* 0 to 1, but is 2",
      "MASTER_PORT must",
      "without MASTER_ADDR",
      "worldSize",
    ];
    expect(await lastLines(ranks)).toEqual(patterns.map((pattern) => failure("configuration", pattern)));
  });
});
