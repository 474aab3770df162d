// Elastic training at length: over 100 changes on one host with each transport, and across hosts with a real etcd.
import { describe, expect, test } from "bun:test";
import { join } from "node:path";
import { ElasticJob, flagsOf, killSome, seeded } from "../support/elastic.ts";
import { Hosts, mustRun } from "../support/hosts.ts";
import { CONFIGS, configs } from "../support/jobs.ts";
import { Etcd } from "./support/etcd.ts";

const TIMEOUT_MS = 600_000;

function expectFlatResources(job, pid) {
  const starts = job.reports.filter((report) => report.event === "start" && report.pid === pid && report.size === 3);
  const third = Math.floor(starts.length / 3);
  expect(third).toBeGreaterThan(2);
  // The least of several, as the collector frees a world's mappings in its own time.
  const least = (reports, key) => Math.min(...reports.map((report) => report[key]));
  const growth = (key) => least(starts.slice(-third), key) - least(starts.slice(third, 2 * third), key);
  expect(growth("descriptors")).toBeLessThanOrEqual(0);
  expect(growth("mappings")).toBeLessThan(third);
  // Half a MiB a generation, after the first third, in which the JIT and the heap still grow.
  expect(growth("resident") / third).toBeLessThan(2 ** 19);
}

const descriptorsOf = (pid) => mustRun(["ls", `/proc/${pid}/fd`]).split("\n").length;

for (const config of configs()) {
  test.concurrent(
    `one host goes through over 100 changes on ${config}`,
    async () => {
      await using job = new ElasticJob();
      const { child } = job.start(flagsOf({ pes: 3, "min-np": 1, "max-np": 3, ...CONFIGS[config] }));
      await job.settle(3);
      const [random, elder, descriptors] = [seeded(1), job.workers[2], descriptorsOf(child.pid)];
      // One worker lives through most of it, to show what each generation leaves behind.
      for (let changes = 0; changes <= 100; ) changes += await killSome(job, random, changes < 70 ? elder : undefined);
      await job.until("the closing of the supervisor's pipes", () => descriptorsOf(child.pid) <= descriptors + 2, 5000);
      expect(await job.finish()).toEqual([0]);
      job.expectOneHistory();
      expectFlatResources(job, elder);
    },
    TIMEOUT_MS,
  );
}

const hosts = await Hosts.create(4);
const ETCD_HOST = 3;
const ETCD_URL = `http://${hosts.address(ETCD_HOST)}:2379`;

const startEtcd = () => new Etcd({ url: ETCD_URL, prefix: hosts.prefix(ETCD_HOST) }).start();

function startOn(job, host, pes, { elastic = {}, server = ETCD_URL, options = undefined } = {}) {
  const config = { elastic: { min_workers: 1, max_workers: 4, health_check_interval: 3, ...elastic } };
  // With an id, as the configuration is an argument and differs between the hosts.
  const flags = flagsOf({ pes, "discovery-server": server, "job-id": "worker" });
  return job.start(flags, { config, options, prefix: hosts.prefix(host) });
}

const commitsOf = (job, { child }) => job.reports.filter(({ supervisor }) => supervisor === child.pid).length;

describe("hosts that meet in etcd", () => {
  test(
    "join, leave, lose workers, and outlast a partition and a restart of etcd",
    async () => {
      await using job = new ElasticJob();
      await using etcd = await startEtcd();
      const elastic = { initial_workers: 3 };
      const [first, second] = [startOn(job, 0, 2, { elastic }), startOn(job, 1, 1, { elastic })];
      await job.settle(3);
      expect(job.reports[0]).toMatchObject({ size: 3, transport: "shm+fabric" });
      const random = seeded(2);
      const elder = job.reports.find(({ supervisor }) => supervisor === second.child.pid).pid;
      for (let changes = 0; changes <= 100; ) changes += await killSome(job, random, changes < 70 ? elder : undefined);

      const third = startOn(job, 2, 1);
      await job.settle(4);
      hosts.cut(0);
      await job.settle(2);
      const whileCut = commitsOf(job, first);
      const step = job.step;
      await job.until("more steps", () => job.step > step + 100);
      expect(commitsOf(job, first)).toBe(whileCut);
      hosts.mend(0);
      await job.settle(4);

      await etcd.kill();
      process.kill(job.workers[0], "SIGKILL");
      const lost = job.workers[0];
      await Bun.sleep(1000);
      await etcd.start();
      await job.settle(4, [lost]);

      third.child.kill("SIGTERM");
      await job.settle(3);
      second.child.kill("SIGKILL");
      await job.settle(2);
      expect(await job.finish([first])).toEqual([0]);
      job.expectOneHistory();

      const late = startOn(job, 1, 1);
      expect([await late.ended, commitsOf(job, late)]).toEqual([0, 0]);
      expect(job.stderr).toEndWith("phyllo: training has already ended\n");
      expectFlatResources(job, elder);
    },
    TIMEOUT_MS,
  );

  test(
    "stop a host that is cut off with all the workers, before a spare resumes from the checkpoint",
    async () => {
      await using job = new ElasticJob();
      await using etcd = await startEtcd();
      etcd.enableAuthentication("p@ss");
      const server = `${hosts.address(ETCD_HOST)}:1,http://root:p%40ss@${hosts.address(ETCD_HOST)}`;
      const options = { checkpoint: join(job.folder, "run.ckpt") };
      const setup = { server, options, elastic: { max_workers: 1, state_broadcast_timeout: 8 } };
      const first = startOn(job, 0, 1, setup);
      await job.settle(1);
      const spare = startOn(job, 1, 1, setup);
      const keys = () => etcd.control("get", "--prefix", "phyllo/");
      await job.until("the spare's arrival", () => keys().includes('"waiting"'));

      hosts.cut(0);
      await job.until("the spare's commits", () => commitsOf(job, spare) > 10);
      expect(await first.ended).toBe(1);
      hosts.mend(0);
      expect(job.stderr).toContain("for 8 s this host could not reach etcd");
      const order = job.reports.map(({ supervisor }) => supervisor);
      expect(order.lastIndexOf(first.child.pid)).toBeLessThan(order.indexOf(spare.child.pid));

      expect(await startOn(job, 2, 1, { server: server.replace("p%40ss", "wrong") }).ended).toBe(1);
      expect(job.stderr).toContain("invalid user ID or password");
      expect(job.stderr).not.toContain("p%40ss");
      expect(await job.finish([spare])).toEqual([0]);
      job.expectOneHistory();
    },
    TIMEOUT_MS,
  );
});
