// etcd's v3 API, through the JSON gateway that every server has on its client port.

import { DistributedError } from "../../base/errors.ts";
import { LineSplitter } from "../lines.ts";

const DEFAULT_PORT = 2379;
/** gRPC's codes for what no retry will mend: an invalid argument (a wrong password, too) and a denied permission. */
const FINAL_CODES = [3, 7];

/** Keys and values are in base64, and 64-bit numbers are strings. */
export interface KeyValue {
  key: string;
  value?: string;
  mod_revision: string;
}
export interface WatchEvent {
  type?: "DELETE";
  kv: KeyValue;
}

export const toBase64 = (text: string): string => Buffer.from(text).toString("base64");
export const fromBase64 = (text = ""): string => Buffer.from(text, "base64").toString();

/** `servers` is a list such as "etcd1:2379,https://user:password@etcd2". */
function parseServers(servers: string): URL[] {
  return servers.split(",").map((entry, index) => {
    const text = entry.trim().replace(/^etcd:\/\//, "");
    const url = URL.parse(text.includes("://") ? text : `http://${text}`);
    if (!url || !["http:", "https:"].includes(url.protocol)) {
      // The entry itself may hold a password.
      const message = `entry ${index + 1} of the discovery server's address is not HOST:PORT or an http(s) URL`;
      throw new DistributedError("configuration", message);
    }
    if (!/:\d+\/?$/.test(text)) url.port = `${DEFAULT_PORT}`;
    return url;
  });
}

export class EtcdClient {
  readonly #servers: URL[];
  readonly #patienceMs: number;
  #current = 0;
  #token: string | undefined;

  constructor(servers: string, patienceMs: number) {
    this.#servers = parseServers(servers);
    this.#patienceMs = patienceMs;
  }

  /** The servers, without their passwords. */
  get name(): string {
    return this.#servers.map(({ host }) => host).join(", ");
  }

  /** Moves on to the next server. */
  rotate(): void {
    this.#current = (this.#current + 1) % this.#servers.length;
  }

  async logIn(signal: AbortSignal): Promise<void> {
    const { username, password } = this.#servers[this.#current];
    this.#token = undefined;
    if (!username) return;
    const user = { name: decodeURIComponent(username), password: decodeURIComponent(password) };
    this.#token = (await this.call<{ token: string }>("auth/authenticate", user, signal)).token;
  }

  async call<Reply>(method: string, request: object, signal?: AbortSignal): Promise<Reply> {
    const patience = AbortSignal.timeout(this.#patienceMs);
    const response = await this.#post(method, request, signal ? AbortSignal.any([signal, patience]) : patience);
    return unwrap<Reply>(await response.json());
  }

  /** Yields the changes to a range of keys, in order, until the connection ends. */
  async *watch(range: object, revision: bigint, signal: AbortSignal): AsyncGenerator<WatchEvent> {
    const request = { create_request: { ...range, start_revision: `${revision}` } };
    const { body } = await this.#post("watch", request, signal);
    const lines = new LineSplitter();
    for await (const text of body?.pipeThrough(new TextDecoderStream()) ?? []) {
      for (const line of lines.take(text).filter(Boolean)) {
        const { events = [], canceled } = unwrap<{ events?: WatchEvent[]; canceled?: boolean }>(JSON.parse(line));
        if (canceled) return;
        yield* events;
      }
    }
  }

  async #post(method: string, request: object, signal: AbortSignal): Promise<Response> {
    // A member that is cut off from its cluster must fail, not answer from stale data.
    const headers = { "Grpc-Metadata-hasleader": "true", ...(this.#token && { Authorization: this.#token }) };
    const url = `${this.#servers[this.#current].origin}/v3/${method}`;
    // A watch is idle for as long as nothing changes.
    const options = { method: "POST", headers, body: JSON.stringify(request), signal, timeout: false };
    const response = await fetch(url, options);
    if (response.ok) return response;
    const { code, message } = (await response.json().catch(() => ({}))) as { code?: number; message?: string };
    const final = FINAL_CODES.includes(code ?? 0) || (code === undefined && response.status === 404);
    const problem = message ?? `HTTP status ${response.status}, which is not how etcd 3.4 or later answers`;
    throw new DistributedError(final ? "configuration" : "network", problem);
  }
}

/** The gateway wraps each reply of a streaming method. */
function unwrap<Reply>(body: unknown): Reply {
  const { result, error } = body as { result?: Reply; error?: { message?: string } };
  if (error) throw new DistributedError("network", error.message ?? "etcd reported an error");
  return result ?? (body as Reply);
}
