// etcd's v3 API, through the JSON gateway that every server has on its client port.

import { DistributedError } from "../../base/errors.ts";
import { LineSplitter, parseJson } from "../../bootstrap/wire.ts";
import { type EtcdServer, parseServers, readTlsFiles, type TlsFiles } from "./servers.ts";

/** gRPC's codes for what no retry will mend: an invalid argument or password, no permission, a failed precondition. */
const FINAL_CODES = [3, 7, 9];
/** HTTP's statuses below 500 that a retry may mend. */
const TRANSIENT_STATUSES = [408, 429];

/** Keys and values are in base64, and 64-bit numbers are strings. */
export interface KeyValue {
  key: string;
  value?: string;
  create_revision: string;
  mod_revision: string;
}
export interface WatchEvent {
  type?: "DELETE";
  kv: KeyValue;
}

export const toBase64 = (text: string): string => Buffer.from(text).toString("base64");
export const fromBase64 = (text = ""): string => Buffer.from(text, "base64").toString();

/** What a retry cannot mend is thrown as a `configuration` error. */
export class EtcdClient {
  readonly #servers: EtcdServer[];
  readonly #files: TlsFiles;
  readonly #timeoutMs: number;
  #current = 0;
  #session: Bun.FetchSession | undefined;
  #token: string | undefined;

  constructor(servers: string, files: TlsFiles, timeoutMs: number) {
    this.#servers = parseServers(servers, files);
    this.#files = files;
    this.#timeoutMs = timeoutMs;
  }

  /** The server in use, without its password. */
  get url(): string {
    return this.#servers[this.#current].url;
  }

  /** Moves on to the next server. */
  rotate(): void {
    this.#current = (this.#current + 1) % this.#servers.length;
  }

  /** Comes before any call. It leaves the old connections, which may be dead, and reads renewed certificates. */
  async connect(signal: AbortSignal): Promise<void> {
    this.#session?.close();
    this.#session = new Bun.FetchSession({ tls: { ...readTlsFiles(this.#files), rejectUnauthorized: true } });
    this.#token = undefined;
    const { user } = this.#servers[this.#current];
    if (user) this.#token = (await this.call<{ token: string }>("auth/authenticate", user, signal)).token;
  }

  async call<Reply>(method: string, request: object, signal: AbortSignal): Promise<Reply> {
    const timeout = AbortSignal.timeout(this.#timeoutMs);
    try {
      const response = await this.#post(method, request, AbortSignal.any([signal, timeout]));
      return parseReply<Reply>(method, await response.text());
    } catch (error) {
      if (!timeout.aborted) throw error;
      throw new DistributedError("network", `it did not answer ${method} within ${this.#timeoutMs / 1000} s`);
    }
  }

  /** Yields the changes to a range of keys, in order, until the connection ends. */
  async *watch(range: object, revision: bigint, signal: AbortSignal): AsyncGenerator<WatchEvent> {
    type Reply = { events?: WatchEvent[]; canceled?: boolean; cancel_reason?: string };
    const request = { create_request: { ...range, start_revision: `${revision}` } };
    const { body } = await this.#post("watch", request, signal);
    const lines = new LineSplitter();
    for await (const text of body?.pipeThrough(new TextDecoderStream()) ?? []) {
      for (const line of lines.take(text).filter(Boolean)) {
        const {
          events = [],
          canceled,
          cancel_reason = "its revision was compacted",
        } = parseReply<Reply>("watch", line);
        if (canceled) throw new DistributedError("network", `it cancelled the watch: ${cancel_reason}`);
        yield* events;
      }
    }
  }

  async #post(method: string, request: object, signal: AbortSignal): Promise<Response> {
    const options = {
      method: "POST",
      // A member that is cut off from its cluster must fail, not answer from stale data.
      headers: { "Grpc-Metadata-hasleader": "true", ...(this.#token && { Authorization: this.#token }) },
      body: JSON.stringify(request),
      session: this.#session,
      signal,
      // A watch is idle for as long as nothing changes.
      timeout: false,
      // A password goes to the server that the user named, and not to `http_proxy` or to a redirect's target.
      proxy: false,
      redirect: "manual",
    } as const;
    const response = await fetch(`${this.url}/v3/${method}`, options).catch((error) => {
      throw this.#explain(error);
    });
    if (!response.ok) throw refusal(method, response.status, await response.text());
    return response;
  }

  /** Says what a connection's failure may mean. */
  #explain(error: Error & { code?: unknown }): Error {
    const code = `${error.code}`;
    if (/CERT|ISSUER|UNABLE_TO_VERIFY/.test(code)) {
      const advice = "It must name this address, and --discovery-ca must hold the authority that signed it.";
      return new DistributedError("configuration", `its certificate is not trusted (${code}). ${advice}`);
    }
    if (code !== "ECONNRESET" && code !== "EPROTO") return error;
    const hint = this.url.startsWith("https:")
      ? `it ${this.#files.cert ? "does not accept" : "wants a"} --discovery-cert, or does not use TLS`
      : "it wants an https URL";
    return new DistributedError("network", `it closed the connection with no reply. If that lasts, perhaps ${hint}.`);
  }
}

interface Body {
  header?: object;
  result?: Body;
  error?: { message?: string };
  code?: number;
  message?: string;
}

const parseBody = (text: string): Body => parseJson(text) ?? {};

const quote = (text: string): string => (text.trim() ? JSON.stringify(text.trim().slice(0, 120)) : "an empty reply");

function notEtcd(kind: "configuration" | "network", method: string, answer: string): DistributedError {
  return new DistributedError(kind, `it answered ${method} with ${answer}, which etcd 3.4 or later does not`);
}

/** The gateway wraps each reply of a streaming method. */
function parseReply<Reply>(method: string, text: string): Reply {
  const body = parseBody(text);
  if (body.error) throw new DistributedError("network", body.error.message ?? quote(text));
  const reply = body.result ?? body;
  if (!reply.header) throw notEtcd("configuration", method, quote(text));
  return reply as Reply;
}

function refusal(method: string, status: number, text: string): DistributedError {
  const { code, message, error } = parseBody(text);
  if (code !== undefined && message) {
    const advice = message.includes("user name is empty") ? ". Put USER:PASSWORD@ before its host." : "";
    return new DistributedError(FINAL_CODES.includes(code) ? "configuration" : "network", message + advice);
  }
  if (error?.message) return new DistributedError("network", error.message);
  if (text.startsWith("CommonName")) {
    const problem = "with authentication on, its JSON gateway refuses a client certificate that has a common name (CN)";
    return new DistributedError("configuration", `${problem}. Use one without, and USER:PASSWORD@ in the address.`);
  }
  const final = status < 500 && !TRANSIENT_STATUSES.includes(status);
  return notEtcd(final ? "configuration" : "network", method, `HTTP status ${status} and ${quote(text)}`);
}
