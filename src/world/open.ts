import { DistributedError, setErrorBackend } from "../base/errors.ts";
import type { Settings } from "../base/settings.ts";
import { bindToCores } from "../bootstrap/affinity.ts";
import type { Bootstrap } from "../bootstrap/bootstrap.ts";
import { MessageLayer } from "../messages/message-layer.ts";
import { native } from "../native/index.ts";
import { Runtime } from "../runtime/runtime.ts";
import { TeamContext } from "../runtime/team-context.ts";
import { openTracer, printStats } from "./observe.ts";
import { shutDownAtExit } from "./program-end.ts";
import { shutDown } from "./shutdown.ts";
import { type Transport, type World, WorldHandle } from "./world.ts";

export { beforeShutdown } from "./shutdown.ts";

export interface OpenWorld {
  readonly world: World;
  /** Aborts, with a DistributedError as its reason, once the world is lost, abandoned or shut down. */
  readonly signal: AbortSignal;
  /** Closes at once, waiting for no peer. Pending calls reject with `reason`, and the peers' as at a death. */
  abandon(reason: DistributedError): void;
}

/**
 * Collective. One world is open at a time, and another may follow it. Without `survivable`, a lost peer ends this
 * process. With it, pending calls reject with a network error, and the world and its handles throw from then on.
 */
export async function openWorld(
  bootstrap: Bootstrap,
  settings: Settings,
  { survivable = false } = {},
): Promise<OpenWorld> {
  const { runtime, transport } = await startRuntime(bootstrap, settings, survivable);
  const began = performance.now();
  const messages = new MessageLayer(runtime);
  const context = new TeamContext(
    runtime,
    0,
    "world",
    runtime.leaders.map((_, pe) => pe),
  );

  const finished = () => {
    if (!settings.stats || !runtime.tracer) return;
    printStats(world, runtime.tracer, messages.sender.messagesSent, performance.now() - began);
  };
  let closing: Promise<void> | undefined;
  const shutdown = async (notice: string) => {
    // This refuses a call from a handler even if the world is closing already, as each would wait for the other.
    if (!runtime.ended) context.enterCollective("shutdown");
    if (!closing) stopping();
    closing ??= shutDown(context, bootstrap, notice, finished).catch((error) => {
      closing = undefined;
      throw error;
    });
    return closing;
  };
  const world = new WorldHandle(context, transport, () => shutdown("the world has been shut down"));
  const stopping = shutDownAtExit(context, shutdown);
  runtime.onEnd(bindToCores(settings, world));

  const ending = new AbortController();
  runtime.onEnd((reason) => ending.abort(reason));
  return { world, signal: ending.signal, abandon: (reason) => runtime.end(reason) };
}

async function startRuntime(bootstrap: Bootstrap, settings: Settings, survivable: boolean) {
  const { pe, size } = bootstrap;
  const staticHeap = settings.heapMode === "static";
  if (staticHeap && settings.heapSize === undefined) {
    const problem = "a static heap needs a size. Set heapSize (--heap-size).";
    // Status 2 is that of a bad flag. The launcher cannot refuse this one, since the program might have given the size.
    if (process.env.PHYLLO_HEAP_MODE) bootstrap.abort(problem, 2);
    throw new DistributedError("configuration", problem);
  }
  const description = native.worldPrepare({
    ...settings,
    pe,
    size,
    heapSize: settings.heapSize ?? 0,
    staticHeap,
    survivable,
  });
  try {
    const { leaders, oversubscribed, address, provider } = native.worldMeet(await bootstrap.allgather(description));
    const addresses = address ? await bootstrap.allgather(address) : [];
    const tracer = await openTracer(bootstrap, settings, leaders);
    const abort = (reason: string, exitCode: number) => bootstrap.abort(reason, exitCode);
    native.worldStart(addresses, () => runtime.progress.run());
    const runtime: Runtime = new Runtime({
      pe,
      settings,
      leaders,
      oversubscribed,
      usesFabric: !!address,
      tracer,
      abort,
    });
    const mixed = settings.transport === "auto" && new Set(leaders).size < size;
    const transport: Transport = address ? { name: mixed ? "shm+fabric" : "fabric", provider } : { name: "shm" };
    setErrorBackend(transport.name);
    return { runtime, transport };
  } catch (error) {
    native.worldClose();
    // The PE that ended has the real cause, which a stack trace from here would bury.
    if (!survivable && error instanceof DistributedError && error.kind === "network") bootstrap.abort(error.message, 1);
    throw error;
  }
}
