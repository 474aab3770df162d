import { fs } from "../base/builtins.ts";
import type { Program } from "../bootstrap/launch.ts";
import { LineSocket } from "../bootstrap/line-socket.ts";
import { HANDOVER_VARIABLE, type Handover } from "../bootstrap/parent.ts";
import { handledSignals, IGNORED_SIGNALS, type Signal, signalStatus } from "../bootstrap/signals.ts";
import { native } from "../native/index.ts";

type Pipe = InstanceType<typeof native.Pipe>;

export interface SpawnOptions {
  /** The process's name in `ps`, and its `process.argv0`. */
  readonly title: string;
  /** Whether it gets this process's standard input. */
  readonly stdin: boolean;
  /** What it gets as descriptors 3 and up. */
  readonly descriptors: readonly (number | "ignore")[];
  /** The capacity of each of its two output pipes. */
  readonly pipeBytes: number;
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

function spawn(program: Program, { title, stdin, descriptors }: SpawnOptions, pipes: Pipe[]): Bun.Subprocess {
  const handover: Handover = { fd: 3 + descriptors.length, ignored: IGNORED_SIGNALS };
  const [stdout, stderr] = pipes.map((pipe) => pipe.descriptors()[1]);
  return Bun.spawn([process.execPath, ...program.args], {
    argv0: title,
    cwd: program.cwd,
    env: {
      ...program.env,
      [HANDOVER_VARIABLE]: JSON.stringify(handover),
      // Bun's --no-orphans, as a variable so that `process.execArgv` stays the user's. It holds before `init` too.
      BUN_FEATURE_FLAG_NO_ORPHANS: "1",
    },
    stdio: [stdin ? "inherit" : "ignore", stdout, stderr, ...descriptors, "socket-fd"],
    // In a process group of its own, it gets Ctrl-C once, from the launcher, and not from the terminal as well.
    detached: true,
  });
}

/** The operating system's side of one PE. It dies with the launcher, however that ends, and its children die with it. */
export class PeProcess {
  /** Its standard output and error. `Bun.spawn` would make sockets, which Linux cannot open as /dev/stdout. */
  readonly pipes: Pipe[] = [];
  readonly exited: Promise<void>;
  /** Whether its socket has closed, which the launcher may see before its exit. */
  disconnected = false;
  readonly #child: Bun.Subprocess;
  #socket: LineSocket | undefined;
  #alive = true;

  /** Call it on the main thread: the parent-death signal follows the thread that spawned. */
  constructor(program: Program, options: SpawnOptions) {
    try {
      while (this.pipes.length < 2) this.pipes.push(new native.Pipe(options.pipeBytes));
      this.#child = spawn(program, options, this.pipes);
    } catch (error) {
      for (const pipe of this.pipes) pipe.closeReader();
      throw error;
    } finally {
      for (const pipe of this.pipes) pipe.closeWriter();
    }
    this.exited = this.#child.exited.then(() => {
      // This ends what is left of its process group.
      this.signal("SIGKILL");
      this.#alive = false;
      if (this.status !== 0) removeFabricFiles(this.#child.pid);
    });
  }

  /** Passes on each line that it sends, and resolves when its socket has closed. */
  async listen(receive: (line: string) => void): Promise<void> {
    await new Promise<void>((resolve) => {
      this.#socket = new LineSocket(this.#child.stdio.at(-1) as number, receive, resolve);
    });
    this.disconnected = true;
  }

  send(line: string): void {
    this.#socket?.send(line);
  }

  /** Closes its socket, for which a PE that is exiting early waits. */
  disconnect(): void {
    this.#socket?.close();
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
  get exitCause(): string {
    const { signalCode } = this.#child;
    if (!signalCode) return `exited with status ${this.status}`;
    return `was killed by ${signalCode}${signalCode === "SIGKILL" ? " (if nobody sent it, memory ran out)" : ""}`;
  }

  get suspended(): boolean {
    try {
      return /^State:\s+T/m.test(fs().readFileSync(`/proc/${this.#child.pid}/status`, "utf8"));
    } catch {
      // It has just exited.
      return false;
    }
  }

  handles(name: Signal): boolean {
    return this.#alive && handledSignals(this.#child.pid).includes(name);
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
