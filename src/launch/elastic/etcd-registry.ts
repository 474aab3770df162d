// Membership in etcd. Each host keeps its workers in a key that lives as long as its lease. The job is one key, which
// changes only by a transaction on its revision, so that each generation has exactly one successor.

import { setTimeout as sleep } from "node:timers/promises";
import { DistributedError } from "../../base/errors.ts";
import { EtcdClient, fromBase64, type KeyValue, toBase64, type WatchEvent } from "./etcd-client.ts";
import { type Job, newJob, type WorkerRecord } from "./job.ts";
import type { Limits } from "./protocol.ts";
import type { Registry, RegistryListener } from "./registry.ts";

const RETRY_MS = 250;
const RENEWALS_PER_LEASE = 4;

export class EtcdRegistry implements Registry {
  readonly #etcd: EtcdClient;
  readonly #limits: Limits;
  readonly #listener: RegistryListener;
  readonly #prefix: string;
  readonly #ownKey: string;
  readonly #closing = new AbortController();
  readonly #hosts = new Map<string, WorkerRecord[]>();
  #job = { value: newJob(), revision: "0" };
  #lease: string | undefined;
  #lastContact = performance.now();
  #joined = false;
  #own = "[]";
  #written: string | undefined;
  #proposal: { job: Job; revision: string } | undefined;
  #wake = () => {};

  constructor(servers: string, jobId: string, host: string, limits: Limits, listener: RegistryListener) {
    this.#etcd = new EtcdClient(servers, Math.min(Math.max(limits.healthCheckMs / 2, 1000), 10_000));
    this.#limits = limits;
    this.#listener = listener;
    this.#prefix = `phyllo/elastic/1/${encodeURIComponent(jobId)}/`;
    this.#ownKey = `${this.#prefix}hosts/${host}`;
    void this.#stayConnected();
  }

  publish(workers: WorkerRecord[]): void {
    this.#own = JSON.stringify(workers);
    this.#wake();
  }

  propose(job: Job): void {
    this.#proposal = { job, revision: this.#job.revision };
    this.#wake();
  }

  async close(): Promise<void> {
    this.#closing.abort();
    if (!this.#lease) return;
    // If this fails, the lease runs out by itself.
    await this.#etcd.call("lease/revoke", { ID: this.#lease }, AbortSignal.timeout(1000)).catch(() => {});
  }

  async #stayConnected(): Promise<void> {
    let reportedContact: number | undefined;
    while (!this.#closing.signal.aborted) {
      const session = new AbortController();
      const error: Error = await this.#connect(AbortSignal.any([session.signal, this.#closing.signal])).catch((e) => e);
      session.abort();
      if (this.#closing.signal.aborted) return;
      const problem = `etcd at ${this.#etcd.name}: ${error.message}`;
      const refused = error instanceof DistributedError && error.kind === "configuration";
      // Later on, the same codes can mean no more than that etcd's users have changed, and a new login mends it.
      if (refused && !this.#joined) return this.#listener.lost(problem);
      const { timeoutMs } = this.#limits;
      if (performance.now() - this.#lastContact > timeoutMs) {
        return this.#listener.lost(`for ${timeoutMs / 1000} s this host could not reach ${problem}`);
      }
      if (reportedContact !== this.#lastContact) console.error(`phyllo: trying again to reach ${problem}`);
      reportedContact = this.#lastContact;
      this.#etcd.rotate();
      await sleep(RETRY_MS);
    }
  }

  /** Ends only by failing. */
  async #connect(signal: AbortSignal): Promise<never> {
    await this.#etcd.logIn(signal);
    const lease = (await this.#renew(signal)) ?? (await this.#grant(signal));
    let revision = await this.#readAll(signal);
    if (!this.#joined && this.#isAbandoned()) {
      await this.#swapJob(newJob(this.#job.value.generation), this.#job.revision, signal);
      revision = await this.#readAll(signal);
    }
    this.#joined = true;
    this.#written = undefined;
    // The workers must learn that they were dropped, if they were, before a new lease lets them commit.
    this.#announce();
    this.#listener.leased(lease.until);
    const loops = [this.#follow(revision, signal), this.#keepAlive(lease.ttlMs, signal), this.#write(signal)];
    await Promise.race(loops);
    throw new Error("the connection ended");
  }

  /** Whether the job is what a killed or failed run left behind. */
  #isAbandoned(): boolean {
    const { outcome } = this.#job.value;
    return this.#hosts.size === 0 && this.#job.revision !== "0" && (!outcome || outcome.failure !== undefined);
  }

  get #range(): object {
    return { key: toBase64(this.#prefix), range_end: toBase64(`${this.#prefix.slice(0, -1)}0`) };
  }

  async #readAll(signal: AbortSignal): Promise<bigint> {
    type Reply = { header: { revision: string }; kvs?: KeyValue[] };
    const { header, kvs = [] } = await this.#etcd.call<Reply>("kv/range", this.#range, signal);
    this.#hosts.clear();
    this.#job = { value: newJob(), revision: "0" };
    for (const kv of kvs) this.#apply({ kv });
    return BigInt(header.revision);
  }

  async #follow(revision: bigint, signal: AbortSignal): Promise<void> {
    for await (const event of this.#etcd.watch(this.#range, revision + 1n, signal)) {
      if (signal.aborted) return;
      this.#apply(event);
      this.#announce();
    }
  }

  #apply({ type, kv }: WatchEvent): void {
    const key = fromBase64(kv.key);
    const value = type === "DELETE" ? undefined : JSON.parse(fromBase64(kv.value));
    if (key === `${this.#prefix}job`) this.#job = { value: value ?? newJob(), revision: value ? kv.mod_revision : "0" };
    else if (value) this.#hosts.set(key, value);
    else this.#hosts.delete(key);
  }

  #announce(): void {
    const workers = [...this.#hosts.keys()].sort().flatMap((key) => this.#hosts.get(key) ?? []);
    this.#listener.changed({ job: this.#job.value, workers: new Map(workers.map((worker) => [worker.name, worker])) });
  }

  async #keepAlive(ttlMs: number, signal: AbortSignal): Promise<void> {
    for (;;) {
      await sleep(ttlMs / RENEWALS_PER_LEASE, undefined, { signal });
      const lease = await this.#renew(signal);
      if (!lease) throw new Error("this host's lease ran out");
      this.#lastContact = performance.now();
      this.#listener.leased(lease.until);
      // A write that timed out may have landed after a later one.
      if (JSON.stringify(this.#hosts.get(this.#ownKey)) !== this.#own) this.#written = undefined;
      this.#wake();
    }
  }

  async #write(signal: AbortSignal): Promise<void> {
    signal.addEventListener("abort", () => this.#wake());
    while (!signal.aborted) {
      const [own, proposal] = [this.#own, this.#proposal];
      if (own !== this.#written) {
        await this.#etcd.call(
          "kv/put",
          { key: toBase64(this.#ownKey), value: toBase64(own), lease: this.#lease },
          signal,
        );
        this.#written = own;
        this.#lastContact = performance.now();
      } else if (proposal) {
        this.#proposal = undefined;
        if (proposal.revision === this.#job.revision) await this.#swapJob(proposal.job, proposal.revision, signal);
      } else {
        await new Promise<void>((resolve) => {
          this.#wake = resolve;
        });
      }
    }
  }

  async #swapJob(job: Job, revision: string, signal: AbortSignal): Promise<void> {
    const key = toBase64(`${this.#prefix}job`);
    // An outcome stays long enough to turn away late hosts, and then frees the job's name.
    const TTL = Math.ceil(this.#limits.timeoutMs / 1000);
    const lease = job.outcome && (await this.#etcd.call<{ ID: string }>("lease/grant", { TTL }, signal)).ID;
    const compare = [{ key, target: "MOD", result: "EQUAL", mod_revision: revision }];
    const success = [{ request_put: { key, value: toBase64(JSON.stringify(job)), lease } }];
    await this.#etcd.call("kv/txn", { compare, success }, signal);
  }

  async #renew(signal: AbortSignal) {
    return this.#lease ? await this.#askForLease("lease/keepalive", { ID: this.#lease }, signal) : undefined;
  }

  async #grant(signal: AbortSignal) {
    const lease = await this.#askForLease("lease/grant", { TTL: Math.ceil(this.#limits.healthCheckMs / 1000) }, signal);
    if (!lease) throw new Error("it granted no lease");
    return lease;
  }

  /** The lease's end is counted from before the request, so it is never later than etcd's own. */
  async #askForLease(method: string, request: object, signal: AbortSignal) {
    const asked = Date.now();
    const { ID, TTL } = await this.#etcd.call<{ ID: string; TTL?: string }>(method, request, signal);
    const ttlMs = 1000 * Number(TTL ?? 0);
    this.#lease = ttlMs > 0 ? ID : undefined;
    return ttlMs > 0 ? { ttlMs, until: asked + ttlMs } : undefined;
  }
}
