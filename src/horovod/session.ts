// The engines of one world. Elastic training replaces the session whenever the workers change.
import { util } from "../base/builtins.ts";
import { DistributedError } from "../base/errors.ts";
import { collective } from "../collectives/index.ts";
import type { Team } from "../collectives/team.ts";
import { contextOf } from "../runtime/team-context.ts";
import { beforeShutdown } from "../world/open.ts";
import type { World } from "../world/world.ts";
import type { HorovodSettings } from "./config/settings.ts";
import { Engine, type EngineContext } from "./engine/engine.ts";
import { operationsOn } from "./operations.ts";
import type { ProcessSet } from "./types.ts";

export class Session {
  readonly world: World;
  /** The engine of all ranks. */
  readonly engine: Engine;
  readonly #context: EngineContext;
  readonly #engines = new Set<Engine>();
  #processSets = 0;
  #closed: Promise<void> | undefined;

  private constructor(world: World, team: Team, context: EngineContext) {
    this.world = world;
    this.engine = new Engine(team, context);
    this.#context = context;
    this.#engines.add(this.engine);
    beforeShutdown(world, () => this.close());
  }

  /** Collective. */
  static async open(world: World, context: EngineContext): Promise<Session> {
    checkAlike(await world.allgather(context.settings.shared));
    return new Session(world, (await world.split(0)) as Team, context);
  }

  /** Collective. */
  async addProcessSet(ranks: readonly number[]): Promise<ProcessSet | null> {
    const team = await this.world.subteam(ranks);
    const label = `set ${++this.#processSets}: `;
    if (!team) return null;
    const engine = new Engine(team, this.#context, label);
    this.#engines.add(engine);
    return {
      ...operationsOn(() => engine, { optimizers: 0 }),
      ranks: team.worldPes,
      free: async () => {
        await engine.stop();
        this.#engines.delete(engine);
      },
    };
  }

  /** Collective. It leaves the world open. */
  close(): Promise<void> {
    this.#closed ??= (async () => {
      // A rank that still waits in a collective of the program's gets a mismatch error from this one, not a hang.
      const meeting = collective(
        contextOf(this.world),
        "shutdown",
        () => "",
        async () => {},
      );
      await Promise.all([meeting, ...[...this.#engines].map((engine) => engine.stop())]);
      await this.#context.timeline.close(this.world);
    })();
    return this.#closed;
  }

  /** Ends at once, waiting for no rank. All pending and later calls reject with `reason`. */
  abandon(reason: DistributedError): void {
    this.#closed ??= Promise.resolve();
    for (const engine of this.#engines) engine.abandon(reason);
  }
}

const KEYS: Record<keyof HorovodSettings["shared"], string> = {
  compression: "gradient_compression",
  fusionBytes: "the fusion threshold",
  cacheCapacity: "cache_capacity",
  hierarchy: "hierarchical_allreduce and hierarchical_allgather",
  backwardPasses: "backward_passes_per_step",
  accumulationSteps: "gradient_accumulation_steps",
  customOps: "custom_ops",
};

function checkAlike(ranks: HorovodSettings["shared"][]): void {
  for (const [field, key] of Object.entries(KEYS) as [keyof typeof KEYS, string][]) {
    const odd = ranks.findIndex((settings) => !Bun.deepEquals(settings[field], ranks[0][field]));
    if (odd < 0) continue;
    const side = (rank: number) => `rank ${rank} has ${util().inspect(ranks[rank][field], { breakLength: Infinity })}`;
    const message = `all ranks need the same setting of ${key}, but ${side(0)} and ${side(odd)}`;
    throw new DistributedError("configuration", message, { pes: [odd] });
  }
}
