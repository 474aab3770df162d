import type { Team } from "../collectives/team.ts";
import { MessageLayer } from "../messages/message-layer.ts";
import { native } from "../native/index.ts";
import { CONTEXT, type TeamContext } from "../runtime/team-context.ts";
import { TeamHandle } from "./team.ts";

/** How data moves between the PEs of a job. */
export interface Transport {
  readonly name: "shm" | "fabric" | "shm+fabric";
  /** libfabric's provider, where that is in use. */
  readonly provider?: string;
}

/** Counts since `init`, for this PE. */
export interface WorldStats {
  /** Frames on the command queues to other PEs: batches of messages, array requests and the steps of collectives. */
  readonly framesSent: number;
  /** The bytes in those frames. Each RMA counts as a frame; one-sided access to mapped memory does not count. */
  readonly bytesSent: number;
  /** Handlers started here. */
  readonly messagesReceived: number;
  /** What regions, arrays and buffers take now, in whole pages. */
  readonly heapBytes: number;
}

/** The team of all PEs. */
export interface World extends Team {
  /** This PE's number among those of its host. */
  readonly localPe: number;
  /** How many PEs this host has. */
  readonly localSize: number;
  /** What is really in use. */
  readonly transport: Transport;
  /** Not collective. Lets handlers and timers run, for use in a long computation. */
  yield(): Promise<void>;
  /** Not collective. Resolves when the handlers of all the messages that this PE has sent so far have settled. */
  waitAll(): Promise<void>;
  /** Not collective. */
  stats(): WorldStats;
  /** Collective; finishes all work first. Runs by itself when the program ends without it. */
  shutdown(): Promise<void>;
  /** Not collective. Ends every PE, with status 1 by default. */
  abort(reason: string, exitCode?: number): never;
}

export class WorldHandle extends TeamHandle implements World {
  readonly localPe: number;
  readonly localSize: number;
  readonly transport: Transport;
  readonly shutdown: () => Promise<void>;

  constructor(context: TeamContext, transport: Transport, shutdown: () => Promise<void>) {
    super(context);
    const { leaders, pe } = context.runtime;
    const localPeers = context.worldPes.filter((other) => leaders[other] === leaders[pe]);
    this.localPe = localPeers.indexOf(pe);
    this.localSize = localPeers.length;
    this.transport = Object.freeze(transport);
    this.shutdown = shutdown;
  }

  async yield(): Promise<void> {
    const { runtime } = this[CONTEXT];
    await runtime.progress.nextPass();
    runtime.assertLive();
  }

  waitAll(): Promise<void> {
    return MessageLayer.of(this[CONTEXT].runtime).sender.waitAll();
  }

  stats(): WorldStats {
    const { runtime } = this[CONTEXT];
    runtime.assertLive();
    const counts = native.worldCounts();
    counts.framesSent += runtime.eager.framesSent;
    counts.bytesSent += runtime.eager.bytesSent;
    return { ...counts, messagesReceived: MessageLayer.of(runtime).messagesReceived };
  }

  abort(reason: string, exitCode = 1): never {
    return this[CONTEXT].runtime.abort(String(reason), exitCode);
  }
}
