import { DistributedError } from "../base/errors.ts";
import { formatBytes } from "../base/format.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { type BatchSink, Outbox } from "./outbox.ts";

/** `send` asks for a flush after this many bytes. */
const HIGH_WATER_BYTES = 1 << 20;
/** With one peer everything goes into one ring, and what does not fit there must be copied once more. */
const PAIR_HIGH_WATER_BYTES = 448 << 10;
/** `send` goes on returning false while flushes of this much are unanswered, as when many loops or handlers send. */
const MAX_FLUSHING_BYTES = 4 << 20;

interface BacklogLimit {
  readonly bytes: number;
  readonly remedy: string;
}

export const SEND_LIMIT: BacklogLimit = { bytes: 2 ** 30, remedy: "Await team.flush() when send returns false." };
/** Higher, as nothing asks a caller to slow down. */
export const CALL_LIMIT: BacklogLimit = { bytes: 2 ** 32, remedy: "Await some calls before making more." };

/** This PE's outboxes, one for each PE that it has written to, and the back-pressure on `send` that they share. */
export class Outboxes implements BatchSink {
  /** What `send` returns. */
  accepting = true;
  /** Rises at each wait and barrier. The first send to each target in a generation takes the slow path. */
  generation = 1;
  /** The memory that outgoing messages and waits have taken so far. The throttle charges handlers with its rise. */
  chargedBytes = 0;
  /** The throttle sets this, to learn what handlers send. */
  wroteLarge: (bytes: number) => void = () => {};
  readonly #runtime: Runtime;
  readonly #boxes: (Outbox | undefined)[];
  readonly #open: Outbox[] = [];
  readonly #highWaterBytes: number;
  #unflushedBytes = 0;
  #flushingBytes = 0;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    this.#boxes = new Array(runtime.size).fill(undefined);
    this.#highWaterBytes = runtime.size > 2 ? HIGH_WATER_BYTES : PAIR_HIGH_WATER_BYTES;
  }

  to(worldPe: number): Outbox {
    this.#boxes[worldPe] ??= new Outbox(this, worldPe);
    return this.#boxes[worldPe];
  }

  /** Throws if more has piled up for slow receivers than a new message may add to. */
  checkBacklog({ bytes, remedy }: BacklogLimit): void {
    const { exchange, pe } = this.#runtime;
    if (exchange.backlog < bytes) return;
    // Submitting nothing brings the figure up to date.
    exchange.submit(pe, new Uint8Array(0), 0);
    if (exchange.backlog < bytes) return;
    const text = `${formatBytes(bytes)} of messages wait to leave PE ${pe}, which is the limit. ${remedy}`;
    throw new DistributedError("runtime", text, { pes: [pe] });
  }

  /** Whether so much has been sent since the last `flushing` that `send` may soon return false. */
  get wantsFlush(): boolean {
    return 2 * this.#unflushedBytes >= this.#highWaterBytes;
  }

  /** Call when flushes follow all that was sent so far. That counts against `send` until they are answered. */
  flushing(flushes: readonly Promise<void>[]): void {
    const bytes = this.#unflushedBytes;
    this.#unflushedBytes = 0;
    let left = flushes.length;
    const answered = () => {
      if (--left === 0) this.#flushingBytes -= bytes;
      this.#decide();
    };
    if (left > 0) this.#flushingBytes += bytes;
    for (const flush of flushes) flush.then(answered, answered);
    this.#decide();
  }

  /** Counts memory that stays in use until the messages sent so far have been handled. */
  countUnflushed(bytes: number): void {
    this.#unflushedBytes += bytes;
    this.#decide();
  }

  /** Makes the next send to each target leave the fast path, to renew its binding and to be noted for the next wait. */
  nextGeneration(): number {
    this.endRuns();
    return ++this.generation;
  }

  /** Brings the teams' counts of sent messages up to date. */
  endRuns(): void {
    for (const box of this.#open) box.endRun();
  }

  opened(box: Outbox): void {
    if (this.#open.push(box) === 1) this.#runtime.progress.later(this.#closeAll);
  }

  submit(worldPe: number, bytes: Uint8Array, length: number, words?: Int32Array): void {
    const { eager, exchange } = this.#runtime;
    if (!(words && eager.send(worldPe, words, length))) exchange.submit(worldPe, bytes, length, words);
    this.chargedBytes += length;
    this.countUnflushed(length);
    this.#runtime.tracer?.instant("messages", "batch sent", { to: worldPe, bytes: length });
  }

  /** The first call or reply of a pass may well be the only one, so it need not wait for a batch. */
  sendAlone(worldPe: number, words: Int32Array, length: number): boolean {
    const { eager, progress } = this.#runtime;
    if (eager.expecting || !eager.send(worldPe, words, length)) return false;
    progress.kick();
    return true;
  }

  #decide(): void {
    this.accepting = this.#unflushedBytes < this.#highWaterBytes && this.#flushingBytes < MAX_FLUSHING_BYTES;
  }

  readonly #closeAll = (): void => {
    for (let box = this.#open.pop(); box; box = this.#open.pop()) box.close();
  };
}
