import { UndoLog } from "./undo-log.ts";

/** A worker's status before a step. Each is one bit, so that a bitwise-or allreduce combines them. */
export const Status = {
  ready: 1,
  exhausted: 2,
  /** `stop()` was called, or the signal has aborted. */
  stopping: 4,
  /** Its loader has thrown. */
  failed: 8,
  /** It has left the loop after `stop()` or its signal. */
  stopped: 16,
  /** It has left the loop without either, and so may have thrown. */
  left: 32,
} as const;
export type Status = (typeof Status)[keyof typeof Status];

export interface Report<T = unknown> {
  status: Status;
  batch?: T;
  error?: unknown;
}

/** Pulls a worker's batches, and reports an end, an exception or a stop as a status. */
export class Loader<T> {
  readonly undoLog = new UndoLog();
  readonly #batches: AsyncGenerator<T, void>;

  constructor(batches: Iterable<T> | AsyncIterable<T>) {
    this.#batches = (async function* () {
      yield* batches;
    })();
  }

  next(signal: AbortSignal): Promise<Report<T>> {
    if (signal.aborted) return Promise.resolve({ status: Status.stopping });
    const { promise, resolve } = Promise.withResolvers<Report<T>>();
    const stop = () => resolve({ status: Status.stopping });
    const settle = (report: Report<T>) => {
      signal.removeEventListener("abort", stop);
      resolve(report);
    };
    signal.addEventListener("abort", stop, { once: true });
    this.undoLog
      .during(() => this.#batches.next())
      .then(
        ({ done, value }) => settle(done ? { status: Status.exhausted } : { status: Status.ready, batch: value }),
        (error) => settle({ status: Status.failed, error }),
      );
    return promise;
  }

  /** A loader that a stop left in mid-load is not waited for. */
  async close(): Promise<void> {
    this.undoLog.close();
    const closed = this.#batches.return();
    if (this.undoLog.loading) closed.catch(() => {});
    else await closed;
  }
}
