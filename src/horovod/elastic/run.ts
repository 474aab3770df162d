// The loop of `hvd.elastic`: share the newest commit, train, and start again whenever the workers change.

import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import type { Generation } from "../../bootstrap/elastic-link.ts";
import { toleratedRejections } from "../../bootstrap/exit.ts";
import { activeMessage } from "../../messages/active-message.ts";
import { contextOf } from "../../runtime/team-context.ts";
import type { World } from "../../world/world.ts";
import type { Trainer } from "../trainer.ts";
import type { History } from "./history.ts";
import { isRecoverable, type Membership } from "./membership.ts";
import type { ElasticTrain } from "./types.ts";

export class ElasticRun<S extends object, R> {
  readonly #trainer: Trainer;
  readonly #membership: Membership;
  readonly #history: History;
  readonly #train: ElasticTrain<S, R>;
  readonly #optimizers: number;
  /** The workers at the last change that was recorded. */
  #members: readonly string[] | undefined;
  /** What `train` returned in the current generation. */
  #result: { value: R } | undefined;
  /** Whether this worker left its generation to let newcomers in. */
  #madeRoom = false;

  constructor(trainer: Trainer, membership: Membership, history: History, train: ElasticTrain<S, R>) {
    this.#trainer = trainer;
    this.#membership = membership;
    this.#history = history;
    this.#train = train;
    this.#optimizers = trainer.optimizers;
    this.#members = membership.generation?.assignment.members;
  }

  async run(): Promise<R> {
    const { link } = this.#membership;
    link.send({ type: "training" });
    toleratedRejections.add(isCausedByLoss);
    try {
      let generation = this.#membership.generation;
      let reason = new DistributedError("recovery", "this worker has entered the job, and left its world of one");
      let fault: string | undefined;
      for (;;) {
        try {
          if (!generation) {
            this.#membership.leave(reason);
            generation = await link.next(fault);
            // Only a worker that has finished training hears of the end.
            if (!generation) return (this.#result as { value: R }).value;
            await this.#enter(generation, fault);
          }
          const current = generation;
          return await this.#membership.guarded(() => this.#trainIn(current));
        } catch (error) {
          reason = await this.#lossBehind(error, generation);
          fault = this.#madeRoom ? undefined : reason.message;
          generation = undefined;
        }
      }
    } finally {
      toleratedRejections.delete(isCausedByLoss);
    }
  }

  /** Returns the loss that explains `error`. With none, the error is a bug: it ends the job, and is thrown again. */
  async #lossBehind(error: unknown, generation: Generation | undefined): Promise<DistributedError> {
    const { link, failure: ended } = this.#membership;
    // Once a peer is lost, the program may well throw an error of its own about it.
    const loss = isRecoverable(ended) ? ended : !ended && isRecoverable(error) ? error : undefined;
    if (loss && generation) return loss;
    const what = error instanceof Error ? `${error.name}: ${error.message}` : show(error);
    const failure = `rank ${generation?.pe} threw ${what}`;
    // The others must hear of the failure before they see this worker's world close, or they would try to recover.
    link.send({ type: "failed", outcome: { failure } });
    await link.until(() => link.outcome !== undefined || generation?.signal.aborted !== false);
    this.#membership.leave(new DistributedError("processGroup", `elastic training has failed: ${failure}`));
    throw error;
  }

  async #enter(generation: Generation, fault: string | undefined): Promise<void> {
    this.#result = undefined;
    this.#madeRoom = false;
    await this.#membership.enter(generation);
    const { members } = generation.assignment;
    const before = new Set(this.#members ?? members.toSpliced(generation.pe, 1));
    const joined = members.filter((name) => !before.has(name)).length;
    const lost = before.size + joined - members.length;
    const args = { generation: generation.assignment.generation, workers: members.length, joined, lost };
    this.#trainer.recordElasticEvent(lost > 0 ? "WORKERS_LOST" : joined > 0 ? "WORKERS_JOINED" : "RESET", {
      ...args,
      ...(fault && { cause: fault }),
    });
    this.#members = members;
    // The old world's heap goes back only once its views are collected, and the collector cannot see how large it is.
    Bun.gc(true);
  }

  async #trainIn(generation: Generation): Promise<R> {
    const { link } = this.#membership;
    const { world } = this.#trainer.session;
    const awaitOthers = untimedBarrier(world, generation.signal);
    await this.#share(generation);
    this.#trainer.optimizers = this.#optimizers;
    const state = this.#history.state() as S;
    const value = await this.#train(state, this.#committer(generation, state));
    generation.signal.throwIfAborted();
    // `finish` is a collective, and would time out while another worker is still busy, say evaluating the model.
    if (contextOf(world).runtime.settings.timeoutMs < Infinity) await awaitOthers();
    await this.#history.finish(world, () => this.#whenLeased(generation));
    // A worker that is lost now may leave another unable to finish, and then all must go back together.
    this.#result = { value };
    link.send({ type: "finished" });
    await link.until(() => link.outcome !== undefined || generation.signal.aborted);
    if (link.outcome && !link.outcome.failure) return value;
    throw generation.signal.reason;
  }

  async #share(generation: Generation): Promise<void> {
    const { generation: number, committed, timeoutMs } = generation.assignment;
    const message = `the state was not shared within ${timeoutMs / 1000} s (state_broadcast_timeout)`;
    const timer = setTimeout(() => generation.end(new DistributedError("recovery", message)), timeoutMs);
    try {
      await this.#history.share(this.#trainer.session.world, number, committed, this.#trainer.optimizerStates);
    } finally {
      clearTimeout(timer);
    }
  }

  /** A host that has lost touch with etcd may have been dropped, and must not go on beside the others. */
  async #whenLeased(generation: Generation): Promise<void> {
    const { link } = this.#membership;
    await link.until(() => link.leased || generation.signal.aborted);
    generation.signal.throwIfAborted();
  }

  #committer(generation: Generation, state: S): () => Promise<void> {
    const { link } = this.#membership;
    const { world, engine } = this.#trainer.session;
    let changed = false;
    const prepare = async (commits: number, differs: () => boolean) => {
      await this.#whenLeased(generation);
      // One worker on each host is enough, as no commit resolves before all have come this far.
      if (world.localPe !== 0) return;
      changed ||= differs();
      if (changed) link.send({ type: "progress", commits });
    };
    return async () => {
      generation.signal.throwIfAborted();
      const committer = { prepare, vote: () => generation.newcomers };
      const commit = this.#history.commit(world, state, this.#trainer.optimizerStates, committer);
      const newcomers = await engine.awaitCommit(commit);
      if (!newcomers.some(Boolean)) return;
      this.#madeRoom = true;
      generation.end(
        new DistributedError("recovery", "new workers are joining, so training restarts from this commit"),
      );
      throw generation.signal.reason;
    };
  }
}

/** A barrier for one use, which `timeoutMs` does not bound. All workers must make it before any calls it. */
function untimedBarrier(world: World, signal: AbortSignal): () => Promise<void> {
  const { promise, resolve } = Promise.withResolvers<void>();
  let absent = world.size;
  const arrive = activeMessage(world, "horovod.trained", () => {
    if (--absent === 0) resolve();
  });
  return async () => {
    signal.addEventListener("abort", () => resolve(), { once: true });
    arrive.sendAll();
    await promise;
    signal.throwIfAborted();
  };
}

/** A loss rejects every pending call, and `train` may have been awaiting only one of them. */
function isCausedByLoss(reason: unknown): boolean {
  return reason instanceof DistributedError && (reason.kind === "network" || reason.kind === "recovery");
}

/** In a fixed job the workers cannot change, but commits and the checkpoint still work. */
export async function runFixed<S extends object, R>(trainer: Trainer, history: History, train: ElasticTrain<S, R>) {
  const { session, optimizerStates } = trainer;
  await history.share(session.world, 0, false, optimizerStates);
  const state = history.state() as S;
  const commit = async () => {
    await session.engine.awaitCommit(history.commit(session.world, state, optimizerStates, { vote: () => null }));
  };
  const result = await train(state, commit);
  // With nothing to write the workers need not meet, so one may catch its own error from `train` and go on.
  if (history.hasCheckpoint) await history.finish(session.world);
  return result;
}
