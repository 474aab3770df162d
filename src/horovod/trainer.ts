// The state behind the one `Horovod` object. It outlives each world of an elastic job.
import type { DistributedError } from "../base/errors.ts";
import type { TraceArgs } from "../base/trace-writer.ts";
import type { World } from "../world/world.ts";
import type { HorovodSettings } from "./config/settings.ts";
import type { EngineContext } from "./engine/engine.ts";
import { OptimizerStates } from "./optimizer-states.ts";
import { Session } from "./session.ts";
import { Counters } from "./stats.ts";
import { Timeline } from "./timeline.ts";

export class Trainer implements EngineContext {
  readonly settings: HorovodSettings;
  readonly counters = new Counters();
  readonly timeline = new Timeline(this.counters);
  readonly optimizerStates = new OptimizerStates();
  /** How many unnamed optimizers have been made. The ranks' counts must agree, as they name the next one. */
  optimizers = 0;
  /** Set by the first `attach`. */
  session!: Session;
  #outside = false;

  constructor(settings: HorovodSettings) {
    this.settings = settings;
  }

  /** Collective. Optimizers start afresh, until a commit is restored; statistics and the timeline continue. */
  async attach(world: World, { outside = false } = {}): Promise<void> {
    this.session = await Session.open(world, this);
    this.#outside = outside;
    this.optimizerStates.reset();
    if (!outside) await this.timeline.open(world, this.settings.timeline);
  }

  /** -1 while a late worker sets itself up outside the job, so that it does not act as a second rank 0. */
  get rank(): number {
    return this.#outside ? -1 : this.session.world.pe;
  }

  /** Leaves the world at once. Pending calls reject with `reason`, as do later ones until the next `attach`. */
  detach(reason: DistributedError): void {
    this.session.abandon(reason);
  }

  /** Shows a change of the workers in the statistics and on the timeline. */
  recordElasticEvent(name: string, args?: TraceArgs): void {
    this.counters.elasticEvents++;
    this.timeline.instant(name, args);
  }
}
