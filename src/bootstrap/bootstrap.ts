// The out-of-band allgather and barrier with which a world opens and closes, over any store.
// An allgather costs one put, one fence and P gets on each PE. Where a get is a round trip, a two-level exchange
// cuts that to two fences and P/16 gets.
import { DistributedError } from "../base/errors.ts";
import { formatPes, formatSeconds } from "../base/format.ts";
import type { Settings } from "../base/settings.ts";
import { StallTimer } from "../runtime/stalls.ts";
import { failureStatus, watchExit } from "./exit.ts";
import { type Occasion, SingleProcessStore, type Store } from "./store.ts";

/** In the two-level exchange, the first PE of each group of this many republishes the group's values as one. */
const GROUP = 16;

/** A process can connect to its launcher only once, so that launcher's bootstrap serves one world after another. */
export class Bootstrap {
  readonly pe: number;
  readonly size: number;
  /** How long a wait for the other PEs may take. Each `init` sets its own. */
  limits: Pick<Settings, "stallWarningMs" | "startTimeoutMs"> = { stallWarningMs: Infinity, startTimeoutMs: undefined };
  readonly #store: Store;
  #state: "running" | "finished" | "failed" = "running";
  #allgathers = 0;

  constructor(store: Store) {
    this.pe = store.pe;
    this.size = store.size;
    this.#store = store;
    if (store.finalize)
      watchExit((cause, exitCode) => (this.finished ? store.finalize?.() : this.#fail(cause, exitCode)));
  }

  /** Whether this PE has closed its last world, and so may exit without failing the job. */
  get finished(): boolean {
    return this.#state === "finished";
  }

  /** Collective. Every PE's value, in PE order. Values are small, and may differ in length. */
  allgather(value: Uint8Array): Promise<Uint8Array[]> {
    return this.#watch("init", this.#allgather(`phyllo-${this.#allgathers++}`, value));
  }

  async barrier(occasion: Occasion): Promise<void> {
    await this.#watch(occasion, this.#store.fence());
  }

  async close(): Promise<void> {
    this.#state = "finished";
    await this.#store.close?.();
  }

  /** Ends every PE. */
  abort(reason: string, exitCode: number): never {
    this.#fail(`aborted the job: ${reason}`, failureStatus(exitCode));
    process.exit(failureStatus(exitCode));
  }

  #fail(cause: string, exitCode: number): void {
    if (this.#state === "failed") return;
    this.#state = "failed";
    this.#store.abort(cause, exitCode);
  }

  async #allgather(key: string, value: Uint8Array): Promise<Uint8Array[]> {
    const { pe, size } = this;
    const store = this.#store;
    const getAll = (key: string, first: number, count: number, stride = 1): Promise<Uint8Array[]> =>
      Promise.all(Array.from({ length: count }, (_, i) => store.get(first + i * stride, key)));
    store.put(key, value);
    await store.fence();
    if (!store.remoteGets || size <= GROUP) return getAll(key, 0, size);
    if (pe % GROUP === 0) store.put(`${key}-group`, pack(await getAll(key, pe, Math.min(GROUP, size - pe))));
    await store.fence();
    const values = (await getAll(`${key}-group`, 0, Math.ceil(size / GROUP), GROUP)).flatMap(unpack);
    if (values.length === size) return values;
    throw new DistributedError("communication", "the launcher's store has damaged the PEs' addresses");
  }

  async #watch<T>(occasion: Occasion, wait: Promise<T>): Promise<T> {
    if (this.finished) this.#state = "running";
    const store = this.#store;
    const { stallWarningMs, startTimeoutMs: timeoutMs = store.defaultTimeoutMs ?? Infinity } = this.limits;
    const describe = async (report: (text: string) => void): Promise<void> => {
      const pes = await store.absentees?.();
      if (pes?.length !== 0) report(`${occasion} waits for ${pes ? formatPes(pes) : "the other PEs"}`);
    };
    const abort = (text: string) => this.abort(`timed out after ${formatSeconds(timeoutMs)} (timeoutMs): ${text}`, 1);
    const timer = new StallTimer(this.pe, { stallWarningMs, timeoutMs });
    timer.keepAlive(true);
    timer.watch({
      warn: () => describe((text) => timer.warn(stallWarningMs, text)),
      timeOut: () => (store.timeOut ? store.timeOut(timeoutMs, occasion) : describe(abort)),
    });
    return wait.finally(() => timer.close());
  }
}

/** Addresses are much alike, so a group's compress to one or two of PMI's lines. */
const pack = (values: Uint8Array[]): Uint8Array => Bun.deflateSync(values.map((value) => value.toBase64()).join());

/** A damaged group gives no values. */
function unpack(group: Uint8Array): Uint8Array[] {
  try {
    const texts = new TextDecoder().decode(Bun.inflateSync(new Uint8Array(group))).split(",");
    return texts.map((text) => Uint8Array.fromBase64(text));
  } catch {
    return [];
  }
}

/** The bootstrap of a job of one PE with no launcher. */
export const alone: Bootstrap = new Bootstrap(new SingleProcessStore(0, 1));
