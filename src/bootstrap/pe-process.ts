import { fs } from "../base/builtins.ts";
import type { Environment } from "../base/settings.ts";
import { handlesSignal, type Signal } from "./dispositions.ts";
import type { Entry } from "./identity.ts";
import type { Output } from "./output.ts";
import { HANDOVER_VARIABLE, type Handover, SOCKETS, type SocketName } from "./parent.ts";
import { closeDescriptor, openPipe, type Pipe } from "./pipe.ts";
import { openSocket, type PmiMessage } from "./pmi-wire.ts";
import { signalStatus } from "./signals.ts";

/** What each PE runs. */
export interface Program {
  /** All that follows `bun` on its command line. */
  readonly args: readonly string[];
  readonly entry: Entry;
  readonly env: Environment;
  readonly cwd?: string;
}

interface PeOptions {
  /** The process's name in `ps`, and its `process.argv0`. */
  readonly title: string;
  /** Goes before each line of its output. */
  readonly tag: string;
  /** Whether it gets this process's standard input. */
  readonly stdin: boolean;
  /** What it gets as descriptors 3 and up. */
  readonly descriptors: readonly (number | "ignore")[];
  readonly ignored: readonly Signal[];
  /** How many PEs the host starts with. */
  readonly localSize: number;
}

/** How long a PE has to act on a signal before it is killed. */
const KILL_AFTER_MS = 500;

/** While a PE connects over libfabric's shm provider, it has a file that would outlive a kill. */
function removeFabricFiles(pid: number): void {
  try {
    const pattern = new Bun.Glob(`${pid}:${process.getuid?.()}:*`);
    for (const file of pattern.scanSync({ cwd: "/dev/shm", absolute: true })) fs().rmSync(file, { force: true });
  } catch {
    // With no /dev/shm, there is no such file.
  }
}

function spawn(program: Program, { title, stdin, descriptors, ignored }: PeOptions, pipes: Pipe[]): Bun.Subprocess {
  const handover: Handover = { fd: 3 + descriptors.length, ignored };
  const sockets = Object.keys(SOCKETS).map(() => "socket-fd" as const);
  return Bun.spawn([process.execPath, ...program.args], {
    argv0: title,
    cwd: program.cwd,
    env: {
      ...program.env,
      [HANDOVER_VARIABLE]: JSON.stringify(handover),
      // Bun's --no-orphans, as a variable so that `process.execArgv` stays the user's. It holds before `init` too.
      BUN_FEATURE_FLAG_NO_ORPHANS: "1",
    },
    stdio: [stdin ? "inherit" : "ignore", pipes[0].write, pipes[1].write, ...descriptors, ...sockets],
    // In a process group of its own, it gets Ctrl-C once, from the launcher, and not from the terminal as well.
    detached: true,
  });
}

/** One running PE. It dies with this process, however that ends, and its own children die with it. */
export class PeProcess {
  /** Goes before each line of its output. */
  tag: string;
  readonly exited: Promise<void>;
  /** It has exited, and all its output is written. */
  readonly drained: Promise<unknown>;
  readonly #child: Bun.Subprocess;
  readonly #firstSocket: number;
  #control: Promise<Bun.Socket> | undefined;
  #alive = true;

  /** Call it on the main thread: the parent-death signal follows the thread that spawned. */
  constructor(program: Program, output: Output, options: PeOptions) {
    this.tag = options.tag;
    this.#firstSocket = 3 + options.descriptors.length;
    const pipes: Pipe[] = [];
    try {
      while (pipes.length < 2) pipes.push(openPipe(2 * options.localSize));
      this.#child = spawn(program, options, pipes);
    } catch (error) {
      for (const { read } of pipes) closeDescriptor(read);
      throw error;
    } finally {
      for (const { write } of pipes) closeDescriptor(write);
    }
    this.exited = this.#child.exited.then(() => {
      this.signal("SIGKILL");
      this.#alive = false;
      if (this.status !== 0) removeFabricFiles(this.#child.pid);
    });
    const relay = async ({ read }: Pipe, fd: 1 | 2): Promise<void> => {
      await output.relay(Bun.file(read).stream(), fd, this, this.exited);
      closeDescriptor(read);
    };
    // Later, so that the caller may first start the other PEs.
    this.drained = Promise.resolve().then(() => Promise.all([this.exited, relay(pipes[0], 1), relay(pipes[1], 2)]));
  }

  /** Our end of one of its sockets. The caller owns it. */
  socket(name: SocketName): number {
    return this.#child.stdio[this.#firstSocket + SOCKETS[name]] as number;
  }

  /** Passes on what it says on its control socket. */
  listen(receive: (message: PmiMessage) => void): void {
    this.#control = openSocket(this.socket("control"), receive, () => {});
  }

  /** Lets it finish its exit. */
  async release(): Promise<void> {
    (await this.#control)?.end();
  }

  /** Once it has exited: whether a signal ended it. A status above 128 may also be the program's own. */
  get killed(): boolean {
    return Boolean(this.#child.signalCode);
  }

  /** Once it has exited: its status as a shell would give it. */
  get status(): number {
    const { signalCode, exitCode } = this.#child;
    return signalCode ? signalStatus(signalCode) : (exitCode ?? 1);
  }

  /** Once it has exited: what completes "PE 3 ...". */
  get fate(): string {
    const { signalCode } = this.#child;
    if (!signalCode) return `exited with status ${this.status}`;
    return `was killed by ${signalCode}${signalCode === "SIGKILL" ? " (if nobody sent it, memory ran out)" : ""}`;
  }

  handles(name: Signal): boolean {
    return this.#alive && handlesSignal(this.#child.pid, name);
  }

  signal(name: NodeJS.Signals, reach: "group" | "process" = "group"): void {
    try {
      if (this.#alive) process.kill(reach === "group" ? -this.#child.pid : this.#child.pid, name);
    } catch {
      // It has just exited.
    }
  }

  /** Signals it, and kills it if that is not enough. */
  stop(name: NodeJS.Signals = "SIGTERM"): Promise<void> {
    this.signal(name);
    setTimeout(() => this.signal("SIGKILL"), KILL_AFTER_MS).unref();
    return this.exited;
  }
}
