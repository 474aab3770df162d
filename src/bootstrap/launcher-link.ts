// A process's side of the socket to Phyllo's launcher, and the store of a fixed job over it.
import { DistributedError } from "../base/errors.ts";
import { Bootstrap } from "./bootstrap.ts";
import { complain } from "./exit.ts";
import { LineSocket } from "./line-socket.ts";
import { HANDOVER, type Handover } from "./parent.ts";
import { TO_WORKER, type ToLauncher, type ToWorker } from "./protocol.ts";
import { HARMLESS_SIGNALS, SIGNALS, signalStatus } from "./signals.ts";
import { CollectingStore, type Contribution, type Store } from "./store.ts";
import { parseMessage } from "./wire.ts";

/** The most characters of a failure that go to the launcher. At exit there is no time to wait for a full socket. */
const FAILURE_MAX = 1000;

let linked = false;

export class LauncherLink {
  readonly #socket: LineSocket;
  readonly #waiters = new Set<() => void>();
  #fenced: Contribution[] | undefined;
  #absent: number[] | undefined;

  /** `lostNotice` is this process's last line if the launcher goes away. */
  constructor(lostNotice: string) {
    if (linked) {
      const message = "this PE has called init without an `elastic` section, so its job cannot become an elastic one";
      throw new DistributedError("configuration", message);
    }
    linked = true;
    const lost = (): never => {
      complain(lostNotice);
      process.exit(1);
    };
    const receive = (line: string): void => {
      this.hear(parseMessage(TO_WORKER, line) ?? lost());
      this.wake();
    };
    this.#socket = new LineSocket((HANDOVER as Handover).fd, receive, lost);
    this.#socket.keepAlive(false);
  }

  protected hear(message: ToWorker): void {
    if (message.type === "fenced") this.#fenced = message.contributions;
    else if (message.type === "absent") this.#absent = message.pes;
  }

  send(message: ToLauncher): void {
    this.#socket.send(JSON.stringify(message));
  }

  /** Keeps the process alive until `condition` holds. It is tested after each message, and at each `wake`. */
  async until(condition: () => unknown): Promise<void> {
    while (!condition()) {
      this.#socket.keepAlive(true);
      await new Promise<void>((resolve) => this.#waiters.add(resolve));
    }
  }

  wake(): void {
    for (const waiter of this.#waiters) waiter();
    this.#waiters.clear();
    this.#socket.keepAlive(false);
  }

  /** Collective over a generation. Resolves to its members' contributions, unless `signal` aborts first. */
  async fence(generation: number, contribution: Contribution, signal?: AbortSignal): Promise<Contribution[]> {
    signal?.throwIfAborted();
    this.#fenced = undefined;
    this.send({ type: "fence", generation, contribution });
    await this.until(() => this.#fenced || signal?.aborted);
    if (this.#fenced) return this.#fenced;
    throw signal?.reason;
  }

  async absentees(): Promise<number[]> {
    this.#absent = undefined;
    this.send({ type: "whoIsAbsent" });
    await this.until(() => this.#absent);
    return this.#absent ?? [];
  }

  /** Has the launcher end the job. It prints only the first failure, as the others follow from that one. */
  fail(failure: string, exitCode: number): void {
    if (failure.length > FAILURE_MAX) complain(failure);
    this.send({ type: "failed", outcome: { failure: failure.slice(0, FAILURE_MAX), exitCode } });
  }

  /**
   * A PE's early exit ends its peers, which may still be saving after a signal. So while `needed` holds, an exit that a
   * signal could explain blocks until the launcher closes the socket. With no such signal, the launcher does so at once.
   */
  holdExitWhile(needed: () => boolean): void {
    const hold = (status: number): void => {
      if (!needed() || !(status === 0 || status > 128)) return;
      this.send({ type: "exiting", status });
      while (this.#socket.skipInput(Infinity));
    };
    // Many handlers end by sending their own process the signal again, which runs no exit handler.
    const { kill } = process;
    process.kill = (pid, signal = "SIGTERM") => {
      const name = pid === process.pid && SIGNALS.find((known) => signalStatus(known) === signalStatus(signal));
      if (name && !HARMLESS_SIGNALS.includes(name) && process.listenerCount(name) === 0) hold(signalStatus(name));
      return kill.call(process, pid, signal);
    };
    process.on("exit", hold);
    // It stays the last exit handler, as the program may do its saving in one.
    process.on("newListener", (event, listener) => {
      if (event === "exit" && listener !== hold) queueMicrotask(() => process.off("exit", hold).on("exit", hold));
    });
  }
}

class FixedJobStore extends CollectingStore implements Store {
  readonly link = new LauncherLink(`PE ${this.pe} lost its launcher`);

  protected collect(own: Contribution): Promise<Contribution[]> {
    return this.link.fence(0, own);
  }

  absentees(): Promise<number[]> {
    return this.link.absentees();
  }

  finalize(): void {
    this.link.send({ type: "finished" });
  }

  abort(cause: string, exitCode: number): void {
    this.link.fail(`PE ${this.pe} ${cause}`, exitCode);
  }
}

export function joinFixedJob({ pe, size }: { pe: number; size: number }): Bootstrap {
  const store = new FixedJobStore(pe, size);
  const bootstrap = new Bootstrap(store);
  store.link.holdExitWhile(() => !bootstrap.finished);
  return bootstrap;
}
