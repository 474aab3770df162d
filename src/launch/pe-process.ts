import { fs } from "../base/builtins.ts";
import type { Environment } from "../base/settings.ts";
import type { Entry } from "./identity.ts";
import type { Output } from "./output.ts";
import { LAUNCHER_FD } from "./place.ts";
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

/** One running PE. It dies with this process, however that ends, and its own children die with it. */
export class PeProcess {
  /** Our end of the PE's `LAUNCHER_FD`. The caller owns it. */
  readonly socket: number;
  readonly exited: Promise<void>;
  /** It has exited, and all its output is written. */
  readonly drained: Promise<unknown>;
  readonly #child: Bun.Subprocess<"inherit" | "ignore", "pipe", "pipe">;
  #alive = true;

  /** Call it on the main thread: the parent-death signal follows the thread that spawned. */
  constructor(program: Program, output: Output, { title, tag, stdin }: PeOptions) {
    this.#child = Bun.spawn([process.execPath, ...program.args], {
      argv0: title,
      cwd: program.cwd,
      // Bun's --no-orphans, as a variable so that `process.execArgv` stays the user's. It holds before `init` too.
      env: { ...program.env, PHYLLO_PES: undefined, BUN_FEATURE_FLAG_NO_ORPHANS: "1" },
      stdio: [stdin ? "inherit" : "ignore", "pipe", "pipe", "socket-fd"],
      // In a process group of its own, it gets Ctrl-C once, from the launcher, and not from the terminal as well.
      detached: true,
    });
    this.socket = this.#child.stdio[LAUNCHER_FD] as number;
    this.exited = this.#child.exited.then(() => {
      this.signal("SIGKILL");
      this.#alive = false;
      if (this.status !== 0) removeFabricFiles(this.#child.pid);
    });
    // Later, so that the caller may first start the other PEs.
    this.drained = Promise.resolve().then(() =>
      Promise.all([
        this.exited,
        output.relay(this.#child.stdout, 1, tag, this.exited),
        output.relay(this.#child.stderr, 2, tag, this.exited),
      ]),
    );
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

  /** Signals its whole process group. */
  signal(name: NodeJS.Signals): void {
    try {
      if (this.#alive) process.kill(-this.#child.pid, name);
    } catch {
      // The group is empty already.
    }
  }

  /** Signals it, and kills it if that is not enough. */
  stop(name: NodeJS.Signals = "SIGTERM"): Promise<void> {
    this.signal(name);
    setTimeout(() => this.signal("SIGKILL"), KILL_AFTER_MS).unref();
    return this.exited;
  }
}
