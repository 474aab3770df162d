// A host's copy of the keys under one job's name: `job`, and `hosts/HOST` for each host. Every value carries its
// writer's identity, so that a different job with the same name is never taken for this one.

import { DistributedError } from "../../base/errors.ts";
import { identityDifference, isJobIdentity, type JobIdentity } from "../../bootstrap/identity.ts";
import { parseJson, shape } from "../../bootstrap/wire.ts";
import { type Job, newJob, type View, type WorkerRecord } from "../membership.ts";
import { fromBase64, type KeyValue, toBase64, type WatchEvent } from "./client.ts";

interface HostValue {
  identity: JobIdentity;
  /** Absent until the host has made sure that the name is its own job's. */
  workers?: WorkerRecord[];
}

interface Entry {
  kv: KeyValue;
  value: unknown;
  /** How its writer's identity differs from this host's, if it does. */
  difference: string | undefined;
}

const hasIdentity = shape({ identity: isJobIdentity });

/** Equal for two listings of keys if nothing was written or deleted between them. */
export function fingerprint(kvs: Iterable<KeyValue>): string {
  return Array.from(kvs, (kv) => kv.mod_revision)
    .sort()
    .join();
}

export class JobKeys {
  /** All three are in base64. */
  readonly range: { key: string; range_end: string };
  readonly jobKey: string;
  readonly ownKey: string;
  readonly #identity: JobIdentity;
  readonly #entries = new Map<string, Entry>();

  constructor(name: string, identity: JobIdentity, host: string) {
    const folder = `phyllo/elastic/1/${encodeURIComponent(name)}`;
    // "0" is the character after "/".
    this.range = { key: toBase64(`${folder}/`), range_end: toBase64(`${folder}0`) };
    this.jobKey = toBase64(`${folder}/job`);
    this.ownKey = toBase64(`${folder}/hosts/${host}`);
    this.#identity = identity;
  }

  /** A value for the job's key or this host's, in base64. */
  encode(contents: Job | Omit<HostValue, "identity">): string {
    return toBase64(JSON.stringify({ ...contents, identity: this.#identity }));
  }

  reset(kvs: KeyValue[]): void {
    this.#entries.clear();
    for (const kv of kvs) this.apply({ kv });
  }

  apply({ type, kv }: WatchEvent): void {
    if (type === "DELETE") return void this.#entries.delete(kv.key);
    const value = parseJson(fromBase64(kv.value));
    if (!hasIdentity(value)) {
      throw new DistributedError("configuration", `Phyllo did not write its key ${fromBase64(kv.key)}. Delete that.`);
    }
    this.#entries.set(kv.key, { kv, value, difference: identityDifference(this.#identity, value.identity) });
  }

  get fingerprint(): string {
    return fingerprint(this.#entries.values().map(({ kv }) => kv));
  }

  /** What etcd holds for this host, as `encode` gives it. */
  get ownValue(): string | undefined {
    return this.#entries.get(this.ownKey)?.kv.value;
  }

  /** "0" if there is no such key. */
  get jobRevision(): string {
    return this.#entries.get(this.jobKey)?.kv.mod_revision ?? "0";
  }

  /** What a different job has left behind counts as nothing, and the first proposal overwrites it. */
  get job(): Job {
    const entry = this.#entries.get(this.jobKey);
    return entry && !entry.difference ? (entry.value as Job) : newJob();
  }

  get view(): View {
    const hosts = this.#hosts().filter(({ difference }) => !difference);
    const workers = hosts.flatMap(({ value }) => value.workers ?? []);
    return { job: this.job, workers: new Map(workers.map((worker) => [worker.name, worker])) };
  }

  /** Whether the job is what a killed or failed run left behind. */
  get abandoned(): boolean {
    const { outcome } = this.job;
    const deserted = this.#hosts().every(({ value }) => !value.workers);
    return deserted && this.jobRevision !== "0" && (!outcome || outcome.failure !== undefined);
  }

  /**
   * Hosts of a different job that came before this one. As in etcd's lock recipe, the oldest key holds the name. One
   * that is not `running` is still asking for the name, or is about to leave a job that has ended.
   */
  get rivals(): { host: string; difference: string; running: boolean }[] {
    const ended = (this.#entries.get(this.jobKey)?.value as Job | undefined)?.outcome !== undefined;
    const hosts = this.#hosts().sort((a, b) => Number(a.kv.create_revision) - Number(b.kv.create_revision));
    const own = hosts.findIndex(({ kv }) => kv.key === this.ownKey);
    return hosts.slice(0, own).flatMap(({ kv, value, difference }) => {
      const host = fromBase64(kv.key).replace(/^.*\//, "");
      return difference ? { host, difference, running: value.workers !== undefined && !ended } : [];
    });
  }

  /** By name, which keeps ranks the same from run to run. */
  #hosts(): (Entry & { value: HostValue })[] {
    const hosts = [...this.#entries.values()].filter(({ kv }) => kv.key !== this.jobKey);
    hosts.sort((a, b) => (fromBase64(a.kv.key) < fromBase64(b.kv.key) ? -1 : 1));
    return hosts as (Entry & { value: HostValue })[];
  }
}
