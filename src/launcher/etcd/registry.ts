// Membership in etcd. Each host keeps its workers in a key that lives as long as its lease. The job is one key, which
// changes only by a transaction on its revision, so that each generation has exactly one successor.

import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { DistributedError } from "../../base/errors.ts";
import type { JobIdentity } from "../../bootstrap/identity.ts";
import type { Limits } from "../limits.ts";
import { type Job, machineOf, newJob, type WorkerRecord } from "../membership.ts";
import type { Registry, RegistryListener } from "../registry.ts";
import { EtcdClient, type KeyValue } from "./client.ts";
import { fingerprint, JobKeys } from "./keys.ts";
import type { TlsFiles } from "./servers.ts";

const RETRY_MS = 250;
const RENEWALS_PER_LEASE = 4;
/** The longest that a live watch may take to report a change that a read has already shown. */
const WATCH_LAG_MS = 2000;

export interface EtcdOptions {
  tls: TlsFiles;
  /** The job's name in etcd. Only hosts of one identity hold it at a time. */
  name: string;
  identity: JobIdentity;
  host: string;
}

/** Another job holds the name. */
class NameTaken extends Error {}

export class EtcdRegistry implements Registry {
  readonly #etcd: EtcdClient;
  readonly #name: string;
  readonly #hasId: boolean;
  readonly #keys: JobKeys;
  readonly #limits: Limits;
  readonly #listener: RegistryListener;
  readonly #closing = new AbortController();
  #lease: string | undefined;
  /** The lease under which this host's key was made. */
  #registeredWith: string | undefined;
  #lastContact = performance.now();
  #joined = false;
  /** What this host's key should hold, and what was last written to it. */
  #own: string;
  #written: string | undefined;
  #proposal: { job: Job; revision: string } | undefined;
  /** Tells `#write` that there is something to write. */
  #wake = () => {};

  constructor({ tls, name, identity, host }: EtcdOptions, limits: Limits, listener: RegistryListener) {
    const callTimeoutMs = Math.min(Math.max(limits.healthCheckMs / 2, 1000), 10_000);
    this.#etcd = new EtcdClient(limits.discoveryServer as string, tls, callTimeoutMs);
    this.#name = name;
    this.#hasId = identity.id !== undefined;
    this.#keys = new JobKeys(name, identity, host);
    this.#own = this.#keys.encode({ workers: [] });
    this.#limits = limits;
    this.#listener = listener;
    void this.#stayConnected();
  }

  publish(workers: WorkerRecord[]): void {
    this.#own = this.#keys.encode({ workers });
    this.#wake();
  }

  propose(job: Job): void {
    this.#proposal = { job, revision: this.#keys.jobRevision };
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
      const problem = `etcd at ${this.#etcd.url}: ${error.message}`;
      const refused = error instanceof DistributedError && error.kind === "configuration";
      // Once this host has joined, a refusal may mean only that etcd's users have changed, which a new login mends.
      if (error instanceof NameTaken || (refused && !this.#joined)) return this.#listener.lost(problem);
      const timeoutMs = this.#joined ? this.#limits.timeoutMs : this.#limits.startTimeoutMs;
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
    await this.#etcd.connect(signal);
    const lease = (await this.#renew(signal)) ?? (await this.#grant(signal));
    let revision = await this.#register(signal);
    if (!this.#joined && this.#keys.abandoned) {
      await this.#swapJob(newJob(this.#keys.job.generation), this.#keys.jobRevision, signal);
      revision = await this.#readAll(signal);
    }
    this.#joined = true;
    this.#written = undefined;
    // The workers must learn that they were dropped, if they were, before a new lease lets them commit.
    this.#listener.changed(this.#keys.view);
    this.#listener.leased(lease.until);
    const periodMs = lease.ttlMs / RENEWALS_PER_LEASE;
    await Promise.race([
      this.#follow(revision, signal),
      this.#checkWatch(periodMs, signal),
      this.#keepAlive(periodMs, signal),
      this.#write(signal),
    ]);
    throw new Error("the connection ended");
  }

  /** Writes before it reads, so that of two jobs that come at once the later sees the earlier. Gives the revision read. */
  async #register(signal: AbortSignal): Promise<bigint> {
    if (this.#registeredWith !== this.#lease) await this.#putOwn(this.#keys.encode({}), signal);
    this.#registeredWith = this.#lease;
    const revision = await this.#readAll(signal);
    if (!this.#keys.ownValue) {
      this.#registeredWith = undefined;
      throw new Error("this host's key was deleted");
    }
    const { rivals } = this.#keys;
    const rival = rivals.find(({ running }) => running);
    const name = JSON.stringify(this.#name);
    if (rival) {
      const advice = "If they are two, give each its own. A killed job frees its name when its leases end.";
      throw new NameTaken(
        `this host and ${rival.host} run different jobs named ${name}: ${rival.difference} ${advice}`,
      );
    }
    if (rivals.length > 0) throw new Error(`${rivals[0].host} still holds the name ${name} for a different job`);
    if (!this.#joined && this.#isRerun()) {
      const wait = `wait ${this.#limits.timeoutMs / 1000} s from its end`;
      const advice = `To train again, give a new --job-id, or ${wait}.`;
      throw new NameTaken(
        `this command has just finished the job ${name} on this machine, and trained nothing now. ${advice}`,
      );
    }
    return revision;
  }

  /**
   * Whether this is the same command again on a machine that has finished the job, and not a host that comes late.
   * It must not report success. Nor may it train, as a queued host may start on a machine that the job has just freed.
   */
  #isRerun(): boolean {
    const { outcome, members, endedAt = Infinity } = this.#keys.job;
    if (!outcome || outcome.failure || this.#hasId || performance.timeOrigin < endedAt) return false;
    return members.some((worker) => machineOf(worker) === hostname());
  }

  async #readAll(signal: AbortSignal): Promise<bigint> {
    type Reply = { header: { revision: string }; kvs?: KeyValue[] };
    const { header, kvs = [] } = await this.#etcd.call<Reply>("kv/range", this.#keys.range, signal);
    this.#keys.reset(kvs);
    return BigInt(header.revision);
  }

  async #follow(revision: bigint, signal: AbortSignal): Promise<void> {
    for await (const event of this.#etcd.watch(this.#keys.range, revision + 1n, signal)) {
      if (signal.aborted) return;
      this.#keys.apply(event);
      this.#listener.changed(this.#keys.view);
    }
  }

  /** A watch that a NAT or a firewall has dropped looks like an idle one, until a read shows what it has missed. */
  async #checkWatch(periodMs: number, signal: AbortSignal): Promise<void> {
    const request = { ...this.#keys.range, keys_only: true };
    for (;;) {
      await sleep(periodMs, undefined, { signal });
      const known = this.#keys.fingerprint;
      const { kvs = [] } = await this.#etcd.call<{ kvs?: KeyValue[] }>("kv/range", request, signal);
      if (fingerprint(kvs) === known) continue;
      await sleep(Math.min(periodMs, WATCH_LAG_MS), undefined, { signal });
      if (this.#keys.fingerprint === known) throw new Error("its watch has stopped reporting changes");
    }
  }

  async #keepAlive(periodMs: number, signal: AbortSignal): Promise<void> {
    for (;;) {
      await sleep(periodMs, undefined, { signal });
      const lease = await this.#renew(signal);
      if (!lease) throw new Error("this host's lease ran out");
      this.#lastContact = performance.now();
      this.#listener.leased(lease.until);
      // A write that timed out may have landed after a later one.
      if (this.#keys.ownValue !== this.#own) this.#written = undefined;
      this.#wake();
    }
  }

  async #write(signal: AbortSignal): Promise<void> {
    signal.addEventListener("abort", () => this.#wake());
    while (!signal.aborted) {
      const [own, proposal] = [this.#own, this.#proposal];
      if (own !== this.#written) {
        await this.#putOwn(own, signal);
        this.#written = own;
        this.#lastContact = performance.now();
      } else if (proposal) {
        this.#proposal = undefined;
        if (proposal.revision === this.#keys.jobRevision) await this.#swapJob(proposal.job, proposal.revision, signal);
      } else {
        await new Promise<void>((resolve) => {
          this.#wake = resolve;
        });
      }
    }
  }

  async #putOwn(value: string, signal: AbortSignal): Promise<void> {
    await this.#etcd.call("kv/put", { key: this.#keys.ownKey, value, lease: this.#lease }, signal);
  }

  async #swapJob(job: Job, revision: string, signal: AbortSignal): Promise<void> {
    const { jobKey: key, ownKey } = this.#keys;
    // An outcome stays long enough to turn away late hosts, and then frees the job's name.
    const TTL = Math.ceil(this.#limits.timeoutMs / 1000);
    const lease = job.outcome && (await this.#etcd.call<{ ID: string }>("lease/grant", { TTL }, signal)).ID;
    const compare = [
      { key, target: "MOD", result: "EQUAL", mod_revision: revision },
      // Once this host's lease has ended, the name may be a different job's.
      { key: ownKey, target: "VERSION", result: "GREATER", version: 0 },
    ];
    const value = this.#keys.encode({ ...job, endedAt: job.outcome && Date.now() });
    const success = [{ request_put: { key, value, lease } }];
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
