import { resolve } from "node:path";
import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import { checkOptions } from "../../base/options.ts";
import type { Settings } from "../../base/settings.ts";
import { MAX_TIMER_MS } from "../../base/timers.ts";
import { detectLauncher } from "../../bootstrap/detect.ts";
import { becomeLauncher } from "../../bootstrap/join.ts";
import { startsElastic } from "../../bootstrap/launch.ts";
import { FIXED_RANK, isWorker } from "../../bootstrap/parent.ts";
import type { Trainer } from "../trainer.ts";
import { History } from "./history.ts";
import { Membership } from "./membership.ts";
import { ElasticRun, runFixed } from "./run.ts";
import type { ElasticOptions, ElasticTrain } from "./types.ts";

const memberships = new WeakMap<Trainer, Membership | "spent">();

/** Attaches the trainer to its first world if the job is elastic, and resolves to whether it is. */
export async function joinElasticJob(trainer: Trainer, settings: Settings): Promise<boolean> {
  const section = trainer.settings.elastic;
  if (!isWorker() && !section && !asksForElastic(settings)) return false;
  // A PE of Phyllo's launcher becomes a worker as it is, by arriving.
  if (!isWorker() && !FIXED_RANK) return launchWorkers(settings);
  const membership = new Membership(trainer, settings);
  memberships.set(trainer, membership);
  const { healthCheckIntervalMs, stateBroadcastTimeoutMs, ...counts } = section ?? {};
  const durations = [healthCheckIntervalMs, stateBroadcastTimeoutMs, settings.startTimeoutMs];
  const [healthCheckMs, timeoutMs, startTimeoutMs] = durations.map((ms) => ms && Math.min(ms, MAX_TIMER_MS));
  await membership.arrive({ ...counts, healthCheckMs, timeoutMs, startTimeoutMs });
  return true;
}

function asksForElastic(settings: Settings): boolean {
  // Under another launcher, a job id names the fixed job that meets at MASTER_PORT.
  return startsElastic(settings) || (settings.jobId !== undefined && (FIXED_RANK !== undefined || !detectLauncher()));
}

/** Turns this process into the job's launcher, unless another launcher has started it. */
function launchWorkers(settings: Settings): Promise<never> {
  const launcher = detectLauncher();
  if (!launcher) return becomeLauncher(settings);
  const problem = `${launcher.name} cannot replace the workers of an elastic job`;
  const advice = "Start one `phyllo run` on each host, or leave out the configuration's elastic section.";
  throw new DistributedError("configuration", `${problem}. ${advice}`);
}

export async function elastic<S extends object, R>(
  trainer: Trainer,
  initial: S,
  train: ElasticTrain<S, R>,
  options: ElasticOptions = {},
): Promise<R> {
  if (typeof initial !== "object" || initial === null || typeof train !== "function") {
    const given = `${show(initial)} and ${show(train)}`;
    throw new DistributedError("tensor", `elastic takes an object for the state and a function, not ${given}`);
  }
  const history = new History(initial, checkpointing(options));
  const membership = memberships.get(trainer);
  if (membership === "spent") {
    const why = "A new worker could not tell which call to enter, so keep the phase of training in the state.";
    throw new DistributedError("configuration", `a program calls elastic only once. ${why}`);
  }
  memberships.set(trainer, "spent");
  return membership ? new ElasticRun(trainer, membership, history, train).run() : runFixed(trainer, history, train);
}

function checkpointing(options: ElasticOptions): ElasticOptions {
  const { checkpoint, checkpointEvery } = checkOptions("elastic", options, ["checkpoint", "checkpointEvery"]);
  const refuse = (problem: string) => new DistributedError("configuration", `elastic's ${problem}`);
  if (checkpoint !== undefined && (typeof checkpoint !== "string" || checkpoint === "")) {
    throw refuse(`checkpoint must be the path of a file, but is ${show(checkpoint)}`);
  }
  if (checkpointEvery !== undefined && !(Number.isSafeInteger(checkpointEvery) && checkpointEvery > 0)) {
    throw refuse(`checkpointEvery must be a whole number, 1 or more, but is ${show(checkpointEvery)}`);
  }
  if (checkpointEvery && !checkpoint) throw refuse("checkpointEvery needs a checkpoint");
  return { checkpoint: checkpoint && resolve(checkpoint), checkpointEvery };
}
