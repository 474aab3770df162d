// A PE's ties to Phyllo's own launcher, whether the job is fixed or elastic.
import { fs } from "../base/builtins.ts";
import { ownPlace } from "./place.ts";

/** What the launcher tells a process as it starts it. */
export interface Handover {
  /** The first of three sockets, which lie past the descriptors that the job inherited. */
  readonly fd: number;
  /** The signals that the job inherited as ignored. `Bun.spawn` resets them. */
  readonly ignored: readonly NodeJS.Signals[];
}

export const HANDOVER_VARIABLE = "_PHYLLO_HANDOVER";

/** Each socket's distance from `Handover.fd`. */
export const SOCKETS = { pmi: 0, supervisor: 1, control: 2 } as const;
export type SocketName = keyof typeof SOCKETS;

/** The name of a process that a supervisor starts begins with this. Unlike a variable, no child inherits it. */
export const WORKER_TITLE = "phyllo-worker-";

let worker = process.argv0.startsWith(WORKER_TITLE);

const handover: Handover | undefined =
  worker || ownPlace() ? JSON.parse(process.env[HANDOVER_VARIABLE] ?? "null") : undefined;

// A listener that does nothing is the only way to ignore a signal in JavaScript.
for (const name of handover?.ignored ?? []) process.on(name, () => {});

/** Whether this process belongs to an elastic job. */
export const isWorker = (): boolean => worker;

export const launcherFd = (socket: SocketName): number => (handover as Handover).fd + SOCKETS[socket];

/** Has the launcher make this PE's fixed job an elastic one, with the processes that it has started. */
export function becomeWorker(): void {
  fs().writeSync(launcherFd("control"), "cmd=supervise\n");
  worker = true;
}

/**
 * A PE's exit ends its peers. So if it exits from a signal handler while they are still saving, it must stay until the
 * launcher closes the control socket. At any other time the launcher does that at once.
 */
export function outwaitPeersAtExit(unfinished: () => boolean): void {
  const hold = (how: string): void => {
    if (!unfinished()) return;
    try {
      fs().writeSync(launcherFd("control"), `cmd=exit ${how}\n`);
      fs().readSync(launcherFd("control"), Buffer.alloc(1));
    } catch {
      // The launcher has closed the socket already.
    }
  };
  const wait = (status: number): void => {
    if (status === 0 || status > 128) hold(`status=${status}`);
  };
  // Many handlers end by sending their own process the signal again, which runs no exit handler.
  const { kill } = process;
  process.kill = (pid, signal = "SIGTERM") => {
    const fatal = /^SIG(HUP|INT|QUIT|TERM|USR[12]|ALRM|XCPU)$/.test(`${signal}`) && !process.listenerCount(`${signal}`);
    if (fatal && pid === process.pid) hold(`signal=${signal}`);
    return kill.call(process, pid, signal);
  };
  process.on("exit", wait);
  // Last, as the program may do its saving in an exit handler.
  process.on("newListener", (event, listener) => {
    if (event === "exit" && listener !== wait) queueMicrotask(() => process.off("exit", wait).on("exit", wait));
  });
}
