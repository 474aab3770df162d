// Hosts that meet in a real etcd on loopback: TLS and passwords, the job's identity, and connections that go silent.
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { EtcdRegistry } from "../../src/launcher/etcd/registry.ts";
import { resolveLimits } from "../../src/launcher/limits.ts";
import { ElasticJob, flagsOf } from "../support/elastic.ts";
import { CLI, programPath, ROOT } from "../support/jobs.ts";
import { runBun, startBun, until } from "../support/processes.ts";
import { authority, ETCD_BUILDS, Etcd } from "./support/etcd.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-etcd-test-"));
afterAll(() => rmSync(folder, { recursive: true }));

const { ca, issue } = authority(folder, "authority");
const stranger = authority(folder, "stranger");
const serverFiles = issue("server", "/CN=etcd");
const client = issue("client", "/O=training");
const tlsFlags = (files) => ({ "discovery-ca": files.ca, "discovery-cert": files.cert, "discovery-key": files.key });

const givenFlags = (flags) => flagsOf(Object.fromEntries(Object.entries(flags).filter(([, value]) => value)));

/** Starts a host of one worker. */
function startHost(job, flags, { elastic = {} } = {}) {
  const config = { elastic: { health_check_interval: 4, ...elastic } };
  return job.start(givenFlags({ pes: 1, ...flags }), { config });
}

async function refusalOf(flags) {
  await using job = new ElasticJob();
  expect(await startHost(job, flags, { elastic: { state_broadcast_timeout: 2 } }).ended).toBe(1);
  expect(job.reports).toEqual([]);
  return job.stderr;
}

describe.each(Object.entries(ETCD_BUILDS))("%s etcd, over TLS with authentication", (_, binary) => {
  const PASSWORD = "s3cret,/@%";
  const etcd = new Etcd({ binary, tls: { ca, ...serverFiles } });
  const address = new URL(etcd.url).host;
  const secure = (server = `trainer:${encodeURIComponent(PASSWORD)}@${address}`, files = {}) => ({
    "discovery-server": server,
    ...tlsFlags({ ca, ...client, ...files }),
  });

  beforeAll(async () => {
    await etcd.start();
    etcd.control("role", "add", "trainer");
    etcd.control("role", "grant-permission", "trainer", "--prefix=true", "readwrite", "phyllo/elastic/");
    for (const user of ["trainer", "guest"]) etcd.control("user", "add", `${user}:${PASSWORD}`);
    etcd.control("user", "grant-role", "trainer", "trainer");
    etcd.enableAuthentication("root");
  });
  afterAll(() => etcd[Symbol.asyncDispose]());

  test("serves two hosts through a loss and its own restart, and no password shows", async () => {
    await using job = new ElasticJob();
    // As an editor on Windows saves it, and with a second authority.
    const bundle = join(job.folder, "bundle.pem");
    const authorities = [stranger.ca, ca].map((file) => readFileSync(file, "utf8")).join("");
    writeFileSync(bundle, `\uFEFF${authorities.replaceAll("\n", "\r\n")}`);
    const hosts = [startHost(job, secure()), startHost(job, secure(undefined, { ca: bundle }))];
    await job.settle(2);
    for (const pid of [...hosts.map(({ child }) => child.pid), ...job.workers]) {
      for (const file of ["cmdline", "environ"])
        expect(readFileSync(`/proc/${pid}/${file}`, "utf8")).not.toContain("s3cret");
    }
    expect(job.stderr).toBe("");
    await etcd.kill();
    await etcd.start();
    const [lost] = job.workers;
    process.kill(lost, "SIGKILL");
    await job.settle(2, [lost]);
    expect(await job.finish()).toEqual([0, 0]);
    job.expectOneHistory();
    expect(job.stderr).toContain(`trying again to reach etcd at ${etcd.url}`);
    expect(job.stderr).not.toContain("s3cret");
  });

  test("is also trusted through NODE_EXTRA_CA_CERTS", async () => {
    const flags = givenFlags(secure(undefined, { ca: undefined }));
    const env = { NODE_EXTRA_CA_CERTS: ca, STOP: folder };
    const result = await runBun([CLI, "run", ...flags, programPath("etcd-counter")], { env });
    expect(result).toEqual({ exitCode: 0, stdout: "1 workers\nmean 1\n", stderr: "" });
  });

  const password = encodeURIComponent(PASSWORD);
  const noCertificate = { cert: undefined, key: undefined };
  test.each([
    ["a wrong password", secure(`trainer:s3cret@${address}`), "invalid user ID or password"],
    ["a user with no permission", secure(`guest:${password}@${address}`), "permission denied"],
    ["no user", secure(address), "Put USER:PASSWORD@ before its host"],
    ["another authority", secure(undefined, { ca: stranger.ca }), "its certificate is not trusted"],
    ["no authority", secure(undefined, { ca: undefined }), "its certificate is not trusted"],
    ["a name that its certificate lacks", secure(address.replace("127.0.0.1", "localhost")), "is not trusted"],
    ["no client certificate", secure(undefined, noCertificate), "wants a --discovery-cert"],
    ["a stranger's certificate", secure(undefined, stranger.issue("other", "/O=other")), "does not accept"],
    ["a certificate with a common name", secure(undefined, issue("named", "/CN=trainer")), "has a common name (CN)"],
    ["plain HTTP", { "discovery-server": address }, /https/i],
  ])("says what is wrong with %s", async (_, flags, cause) => {
    const stderr = await refusalOf(flags);
    expect(stderr).toMatch(cause);
    expect(stderr).not.toContain("s3cret");
  });
});

test.each([
  [{ ca: client.key }, `--discovery-ca ${client.key} holds no PEM certificate`],
  [{ cert: client.cert, key: client.cert }, "holds no PEM private key"],
  [{ cert: client.cert, key: serverFiles.key }, "is not the key of the certificate"],
])("a file for TLS that is not what its flag says is named: %#", async (files, cause) => {
  await using etcd = await new Etcd().start();
  expect(await refusalOf({ "discovery-server": new URL(etcd.url).host, ...tlsFlags(files) })).toContain(cause);
});

describe("one etcd", () => {
  const etcd = new Etcd();
  beforeAll(() => etcd.start());
  afterAll(() => etcd[Symbol.asyncDispose]());

  /** Runs a copy of etcd-counter.ts named `name`, from a folder of its own as on another host. */
  function count(name, { step = 1, args = [], flags = [], stop, prefix = [], env = {} }) {
    const file = join(mkdtempSync(join(folder, "host-")), name);
    const text = readFileSync(programPath("etcd-counter"), "utf8");
    writeFileSync(file, text.replace("../../src", join(ROOT, "src")).replace("STEP = 1", `STEP = ${step}`));
    return startBun([CLI, "run", "-n", "1", "--discovery-server", etcd.url, ...flags, file, ...args], {
      env: { STOP: stop, ...env },
      prefix,
    });
  }

  test("takes the same command from any folder, and refuses a different job of the same name", async () => {
    const stop = join(folder, "stop-train");
    const first = count("train.ts", { stop });
    await until(() => first.stdout.includes("1 workers"));
    const others = [
      [count("train.ts", { stop, step: 1000 }), "the contents of their entry files differ"],
      [count("train.ts", { stop, args: ["--rate", "2"] }), "their arguments differ"],
    ];
    for (const [other, difference] of others) {
      expect([await other.ended, other.stdout]).toEqual([1, ""]);
      expect(other.stderr).toContain(`run different jobs named "train.ts": ${difference}`);
      expect(other.stderr).toContain("--job-id");
    }
    expect(first.stdout).toBe("1 workers\n");
    const [second, apart] = [
      count("train.ts", { stop }),
      count("train.ts", { stop, step: 7, flags: ["--job-id", "own"] }),
    ];
    await until(() => second.stdout.includes("2 workers") && apart.stdout.includes("1 workers"));
    writeFileSync(stop, "");
    expect(await Promise.all([first.ended, second.ended, apart.ended])).toEqual([0, 0, 0]);
    expect([first.stdout, apart.stdout]).toEqual(["1 workers\n2 workers\nmean 1\n", "1 workers\nmean 7\n"]);

    // The finished job turns its own command away, but not the next job.
    const rerun = count("train.ts", { stop });
    expect([await rerun.ended, rerun.stdout]).toEqual([1, ""]);
    expect(rerun.stderr).toContain("To train again, give a new --job-id");
    const edited = count("train.ts", { stop, step: 5 });
    expect([await edited.ended, edited.stdout]).toEqual([0, "1 workers\nmean 5\n"]);
  });

  test("lets a host that is late end cleanly: one that was starting, and one on another machine", async () => {
    const gate = join(folder, "gate");
    const starting = count("late.ts", { stop: folder, env: { START: gate } });
    await until(() => starting.stdout.includes("starting"));
    expect(await count("late.ts", { stop: folder }).ended).toBe(0);
    writeFileSync(gate, "");
    const prefix = ["unshare", "--uts", "sh", "-c", 'hostname other && exec "$@"', "-"];
    for (const late of [starting, count("late.ts", { stop: folder, prefix })]) {
      expect([await late.ended, late.stderr]).toEqual([0, "phyllo: training has already ended\n"]);
    }
  });

  test("has the next job of a sweep wait for the last one's hosts to leave", async () => {
    await using last = deafHost("sweep.ts", "slow", { program: "last" });
    await until(() => last.view?.workers.size === 1);
    last.registry.propose({ ...last.view.job, outcome: {} });
    await until(() => last.view.job.outcome);
    const next = count("sweep.ts", { stop: folder });
    await until(() => next.stderr);
    expect(next.stderr).toContain('slow still holds the name "sweep.ts"');
    await last.registry.close();
    expect([await next.ended, next.stdout]).toEqual([0, "1 workers\nmean 1\n"]);
  });

  test("starts without a host whose worker never comes to init", async () => {
    await using job = new ElasticJob();
    await using deaf = deafHost("first", "deaf", { id: "first" }, { phase: "starting", training: false });
    await until(() => deaf.view?.workers.size === 1);
    startHost(job, { "discovery-server": etcd.url, "job-id": "first" }, { elastic: { state_broadcast_timeout: 3 } });
    await job.settle(1);
    expect(await job.finish()).toEqual([0]);
    expect(job.stderr).toBe("phyllo: dropping deaf/0, which held the job up for 3 s\n");
  });

  test("joins different commands that have one job id", async () => {
    const [stop, flags] = [join(folder, "stop-shared"), ["--job-id", "shared", "--min-np", "2"]];
    writeFileSync(stop, "");
    const hosts = [count("a.ts", { stop, flags }), count("b.ts", { stop, flags, step: 3, args: ["x"] })];
    for (const host of hosts) expect([await host.ended, host.stdout]).toEqual([0, "2 workers\nmean 2\n"]);
  });

  /** A host with no processes, which publishes `record` and then ignores the job. */
  function deafHost(name, host, identity, record = {}) {
    const heard = { view: undefined, lost: undefined };
    const listener = { changed: (view) => (heard.view = view), leased() {}, lost: (reason) => (heard.lost = reason) };
    const options = { tls: {}, name, identity, host };
    const registry = new EtcdRegistry(
      options,
      resolveLimits({ discoveryServer: etcd.url, healthCheckMs: 8000 }),
      listener,
    );
    const worker = { phase: "waiting", generation: 0, training: true, highestCommit: 0, contributions: [], ...record };
    registry.publish([{ name: `${host}/0`, ...worker }]);
    return Object.assign(heard, { identity, registry, [Symbol.asyncDispose]: () => registry.close() });
  }

  test("admits all the hosts of exactly one of two jobs that come at once", async () => {
    for (let round = 0; round < 5; round++) {
      await using stack = new AsyncDisposableStack();
      const hosts = Array.from({ length: 6 }, (_, i) =>
        stack.use(deafHost(`race-${round}`, `host${i}`, { program: `${(i + round) % 2}` })),
      );
      // A refused supervisor leaves, which the others may be waiting for.
      await until(() => {
        for (const host of hosts) if (host.lost) host[Symbol.asyncDispose]();
        return hosts.every(({ view, lost }) => lost || view?.workers.size >= 3);
      });
      const admitted = hosts.filter(({ lost }) => !lost);
      expect(admitted.map(({ view }) => view.workers.size)).toEqual([3, 3, 3]);
      expect(new Set(admitted.map(({ identity }) => identity.program)).size).toBe(1);
    }
  });

  test("refuses a host that comes back after a different job has taken its name", async () => {
    await using old = deafHost("taken", "old", { program: "old" });
    await until(() => old.view?.workers.size === 1);
    const { lease } = etcd
      .control("get", "-w", "fields", "phyllo/elastic/1/taken/hosts/old")
      .match(/"Lease" : (?<lease>\d+)/).groups;
    etcd.control("lease", "revoke", BigInt(lease).toString(16));
    await using next = deafHost("taken", "next", { program: "next" });
    await until(() => next.view?.workers.size === 1 && old.view.workers.size === 0);
    old.registry.propose({ ...old.view.job, outcome: { failure: "the old job's" } });
    await until(() => old.lost);
    expect(old.lost).toContain('this host and next run different jobs named "taken"');
    expect(etcd.control("get", "phyllo/elastic/1/taken/job")).toBe("");
  });

  test("drops a host that renews its lease but holds a generation up", async () => {
    await using job = new ElasticJob();
    const flags = { "discovery-server": etcd.url, "job-id": "held" };
    startHost(job, flags, { elastic: { state_broadcast_timeout: 3 } });
    await job.settle(1);
    await using deaf = deafHost("held", "deaf", { id: "held" });
    await job.until("the eviction", () => deaf.view?.job.evicted.includes("deaf/0"));
    await job.settle(1);
    expect(await job.finish()).toEqual([0]);
    expect(job.stderr).toBe("phyllo: dropping deaf/0, which held the job up for 3 s\n");
    job.expectOneHistory();
  });

  test("has a late worker killed and replaced by its own host", async () => {
    await using job = new ElasticJob();
    const elastic = { health_check_interval: 60, state_broadcast_timeout: 3 };
    // With this minimum, both hosts must go on waiting for the replacement.
    const flags = { "discovery-server": etcd.url, "job-id": "late", "min-np": 3 };
    for (const pes of [2, 1]) startHost(job, { pes, ...flags }, { elastic });
    await job.settle(3);
    const [late, lost] = job.workers;
    process.kill(late, "SIGSTOP");
    process.kill(lost, "SIGKILL");
    await job.settle(3, [late, lost]);
    expect(await job.finish()).toEqual([0, 0]);
    expect(job.stderr).toContain("(rank 0) did not come to the next generation within 3 s, and was killed");
    job.expectOneHistory();
  });

  /** Serves etcd under a path, as an ingress does. `silence` has open connections lose all data, as a NAT does. */
  async function relay(path) {
    const links = [];
    const server = createServer((near) => {
      const far = connect(Number(new URL(etcd.url).port), "127.0.0.1");
      const link = { silent: false, watch: false, near, far };
      links.push(link);
      near.setEncoding("utf8").on("data", (text) => {
        link.watch ||= text.includes("/v3/watch");
        if (!link.silent) far.write(text.replace(/^POST (\S+)/, (_, target) => `POST ${target.slice(path.length)}`));
      });
      far.on("data", (data) => link.silent || near.write(data));
      near.on("error", () => {}).on("close", () => far.destroy());
      far.on("error", () => {}).on("close", () => link.silent || near.destroy());
    });
    await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
    return {
      url: `http://127.0.0.1:${server.address().port}${path}/`,
      silence(which) {
        for (const link of links.filter(which)) link.silent = true;
      },
      [Symbol.dispose]() {
        server.close();
        for (const { near } of links) near.destroy();
      },
    };
  }

  test.each([
    ["its watch", (link) => link.watch, "its watch has stopped reporting changes"],
    ["every connection", () => true, "trying again to reach etcd"],
  ])("keeps a host that silently loses %s", async (what, which, notice) => {
    await using job = new ElasticJob();
    using nat = await relay("/behind/ingress");
    const flags = { "job-id": what, "min-np": 2 };
    const near = startHost(job, { ...flags, "discovery-server": etcd.url });
    startHost(job, { ...flags, "discovery-server": nat.url });
    await job.settle(2);
    expect(job.stderr).toBe("");
    nat.silence(which);
    const { pid } = job.reports.find(({ supervisor }) => supervisor === near.child.pid);
    process.kill(pid, "SIGKILL");
    await job.settle(2, [pid]);
    expect(await job.finish()).toEqual([0, 0]);
    expect(job.stderr).toContain(notice);
    job.expectOneHistory();
  });

  test("fails a job whose hosts all die at the same step each time", async () => {
    const cwd = join(folder, "crashes");
    mkdirSync(cwd);
    const command = [
      CLI,
      "run",
      "-n",
      "1",
      "--min-np",
      "2",
      "--discovery-server",
      etcd.url,
      programPath("elastic-replay"),
    ];
    const hosts = [startBun([...command, "15"], { cwd }), startBun([...command, "15"], { cwd })];
    for (const host of hosts) {
      expect(await host.ended).toBe(1);
      expect(host.stderr).toContain("reset 10 times in a row with no new commit");
    }
    expect(
      hosts
        .map(({ stdout }) => stdout)
        .join("")
        .split("\n")
        .filter(Boolean),
    ).toHaveLength(11);
  });
});
