import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { checkOptions } from "../base/options.ts";
import { resolveSettings, type Settings } from "../base/settings.ts";
import type { Bootstrap } from "../bootstrap/bootstrap.ts";
import { detectLauncher } from "../bootstrap/detect.ts";
import { joinJob } from "../bootstrap/join.ts";
import { type RendezvousOptions, rendezvous } from "../bootstrap/rendezvous/index.ts";
import { openWorld } from "../world/open.ts";
import { findBackend, type Registered } from "./backends.ts";
import { Group } from "./group.ts";
import type { ProcessGroup, ProcessGroupOptions } from "./types.ts";

/** Whether a group is open or being formed. */
let busy = false;

/**
 * Collective, and in place of `init`. Missing options come from the launcher, or from RANK, WORLD_SIZE, MASTER_ADDR and
 * MASTER_PORT. It may be called again once the group is destroyed.
 */
export async function initProcessGroup(options: ProcessGroupOptions = {}): Promise<ProcessGroup> {
  checkOptions("initProcessGroup", options, ["backend", "rank", "worldSize", "masterAddr", "masterPort", "timeoutMs"]);
  const { transport, custom } = findBackend(options.backend);
  const settings = resolveSettings({ transport, timeoutMs: options.timeoutMs });
  if (busy) throw new DistributedError("processGroup", "a process group is already open. Await its destroy() first.");
  busy = true;
  let bootstrap: Bootstrap | undefined;
  try {
    bootstrap = await meet(options, settings);
    checkRank(options, bootstrap);
    await checkAgreement(bootstrap, custom?.name ?? settings.transport);
    return await open(bootstrap, settings, custom);
  } catch (error) {
    await bootstrap?.close();
    busy = false;
    throw error;
  }
}

function meet(options: RendezvousOptions, settings: Settings): Promise<Bootstrap> {
  const { rank, worldSize, masterAddr, masterPort } = options;
  const launcher = detectLauncher();
  const complete = rank !== undefined && worldSize !== undefined && Boolean(masterAddr ?? process.env.MASTER_ADDR);
  const described = [rank, worldSize, masterAddr, masterPort, process.env.RANK, process.env.WORLD_SIZE].some(
    (given) => given !== undefined && given !== "",
  );
  const byItself = launcher ? complete || launcher.protocol === "rendezvous" : described;
  return byItself ? rendezvous(options, settings) : joinJob(settings);
}

function checkRank({ rank, worldSize }: RendezvousOptions, { pe, size }: Bootstrap): void {
  const refuse = (option: string, given: unknown, actual: number) =>
    new DistributedError("processGroup", `the option ${option} is ${show(given)}, but the launcher says ${actual}`);
  if (worldSize !== undefined && worldSize !== size) throw refuse("worldSize", worldSize, size);
  if (rank !== undefined && rank !== pe) throw refuse("rank", rank, pe);
}

async function checkAgreement(bootstrap: Bootstrap, backend: string): Promise<void> {
  const names = (await bootstrap.allgather(Buffer.from(backend))).map((name) => Buffer.from(name).toString());
  const odd = names.findIndex((name) => name !== names[0]);
  if (odd < 0) return;
  const message = `the ranks disagree about the backend: rank 0 has ${show(names[0])}, but rank ${odd} has ${show(names[odd])}`;
  throw new DistributedError("processGroup", message, { pes: [odd] });
}

async function open(bootstrap: Bootstrap, settings: Settings, custom: Registered | undefined): Promise<ProcessGroup> {
  const { world, signal, abandon } = await openWorld(bootstrap, settings, { survivable: true });
  let released: Promise<unknown> | undefined;
  const end = async () => {
    try {
      await world.shutdown();
    } catch (error) {
      abandon(new DistributedError("processGroup", "the process group has been destroyed"));
      // A lost or silent rank is the very reason to destroy a group.
      if (!(error instanceof DistributedError && error.requiresReinit)) throw error;
    } finally {
      await released?.finally(() => {
        busy = false;
      });
    }
  };
  const group = new Group(world, world.transport.name, custom, end);
  // At once, so that rank 0's port is free for the next group even if this one was lost.
  signal.addEventListener("abort", () => {
    released = Promise.all([bootstrap.close(), group.closeBackends()]);
  });
  return group.open().catch(async (error) => {
    await end();
    throw error;
  });
}
