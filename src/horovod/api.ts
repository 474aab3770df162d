import { elastic } from "./elastic/index.ts";
import { operationsOn } from "./operations.ts";
import { statsOf } from "./stats.ts";
import type { Trainer } from "./trainer.ts";
import type { Horovod } from "./types.ts";

/** The object that `init` returns. Each call goes to the trainer's current world. */
export function horovodOf(trainer: Trainer): Horovod {
  return {
    ...operationsOn(() => trainer.session.engine, trainer),
    rank: () => trainer.rank,
    get team() {
      return trainer.session.world;
    },
    localRank: () => trainer.session.world.localPe,
    localSize: () => trainer.session.world.localSize,
    addProcessSet: (ranks) => trainer.session.addProcessSet(ranks),
    elastic: (initial, train, options) => elastic(trainer, initial, train, options),
    stats: () => statsOf(trainer.counters),
    shutdown: () => trainer.session.world.shutdown(),
  };
}
