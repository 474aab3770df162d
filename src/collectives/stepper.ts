import { detach } from "../base/detach.ts";
import { DistributedError } from "../base/errors.ts";
import { FAULT } from "../base/generated/collective.ts";
import { COLLECTIVE_OUTCOME_DONE, COLLECTIVE_OUTCOME_REFUSED } from "../base/generated/collective-outcome.ts";
import {
  COLLECTIVE_REGISTER_CODE,
  COLLECTIVE_REGISTER_LENGTH,
  COLLECTIVE_REGISTER_OUTCOME,
  COLLECTIVE_REGISTER_ROOT,
  COLLECTIVE_REGISTER_SEQUENCE,
  COLLECTIVE_REGISTER_TASK,
  COLLECTIVE_REGISTER_TEAM,
} from "../base/generated/collective-register.ts";
import { native } from "../native/index.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Stall } from "../runtime/stalls.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { Buffers } from "./buffers.ts";
import { ShmBarrier } from "./shm-barrier.ts";
import { describeStall } from "./stall.ts";

/** Most collectives finish within the call, and then make no promise of their own. */
export type Soon<T> = T | Promise<T>;

/** A collective, as one or more steps. What it throws before its first step is a bad argument. */
export type Operation<T, A, B, C> = (stepper: Stepper, a: A, b: B, c: C) => Soon<T>;

/** Runs while the registers hold the step's result. `first` is the step's first array. */
export type Finish<T> = (stepper: Stepper, first: ArrayBufferView | undefined, outcome: number) => Soon<T>;

/** Rejects, on every member, with the reason why a step was refused. `own` is set if this member's error is one. */
type Explain = (stepper: Stepper, own?: { error: unknown }) => Promise<never>;

type Lent = readonly (ArrayBufferView | undefined)[];

/** Takes the steps of a team's running collective. A step is one native operation, which all members check. */
export class Stepper {
  readonly runtime: Runtime;
  readonly registers: Float64Array;
  /** What native code knows the team by. */
  readonly number: number;
  /** The running collective's name, and its place in the team's order, from 1. */
  name = "";
  sequence = 0;
  /** What a named collective was passed, until the members have agreed on it. */
  passed: string | undefined;
  /** Takes back the handles in a value that no member will deserialize. */
  onRefusal: (() => void) | undefined;
  /** The signature of the latest step. */
  code = 0;
  root = 0;
  length = 0;
  /** The sums of messages that the last barrier ended with. */
  readonly settled = { sent: 0, done: 0 };
  readonly #explain: Explain;
  /** Null once it is known that there is none to use. */
  #shmBarrier: ShmBarrier | null | undefined;
  #steps = 0;
  /** When the latest step began if it passed the shared-memory barrier, and else 0. */
  #passedAt = 0;
  #broken: DistributedError | undefined;
  #buffers: Buffers | undefined;
  /** A stall's warning and its time-out may ask at once, and native code keeps the replies to one inquiry only. */
  #inquiry: Promise<Stall> | undefined;

  constructor(
    readonly team: TeamContext,
    explain: Explain,
  ) {
    team.assertLive();
    this.runtime = team.runtime;
    this.registers = team.runtime.registers.f64;
    this.number = native.teamJoin(team.id, [...team.worldPes]);
    this.#explain = explain;
  }

  get buffers(): Buffers {
    this.#buffers ??= new Buffers(this.team.size);
    return this.#buffers;
  }

  /** `allreduce #12 on team "world"`. */
  title(name = this.name): string {
    return `${name} #${this.sequence} on team "${this.team.name}"`;
  }

  release(): void {
    this.#buffers = undefined;
    this.#shmBarrier = null;
    if (!this.runtime.ended) native.teamLeave(this.number);
  }

  /** Whether timers and handlers have waited long enough. Call it straight after a step. */
  isTurnDue(): boolean {
    return (this.#passedAt || performance.now()) >= this.runtime.progress.deadline;
  }

  /**
   * Puts a result off now and then, so that a loop of collectives does not starve timers. It never does after a barrier
   * has been passed since `epoch`: the program's next statements must run before the messages that the barrier released.
   */
  yieldIfDue<T>(result: T, epoch: number): Soon<T> {
    return this.team.epoch === epoch && this.isTurnDue() ? this.#nextTurn(result) : result;
  }

  // A method that makes a closure allocates on every call, so those on the quick path leave that to others.
  #nextTurn<T>(result: T): Promise<T> {
    return this.runtime.progress.nextTurn().then(() => result);
  }

  /** Runs an operation as part of the running collective. If it throws before a step, it rejects on every member. */
  attempt<T, A, B, C>(operation: Operation<T, A, B, C>, a: A, b: B, c: C): Soon<T> {
    const steps = this.#steps;
    try {
      return operation(this, a, b, c);
    } catch (error) {
      if (this.#steps !== steps) throw error;
      return this.refuse(error);
    }
  }

  /** Takes the next step with an error in place of data. */
  async refuse(error: unknown): Promise<never> {
    this.note(FAULT, `${this.name}, which failed`);
    return this.step(FAULT, 0, 0, () => this.#explain(this, { error }));
  }

  /** Enters the running collective in the history that stalled peers ask for. */
  note(code: number, label: string): void {
    this.#prepare(code, 0, 0);
    native.collectiveNote(label.replaceAll("\n", " ").slice(0, 200));
  }

  /** A step that reduces the first `length` registers, as f64s, for all members. */
  reduceRegisters<T>(code: number, length: number, finish: Finish<T>): Soon<T> {
    const barrier = this.#shmBarrier ?? this.#findShmBarrier();
    if (!barrier || this.#broken || this.team.ended) return this.step(code, 0, length, finish);
    barrier.arrive(code, this.registers);
    // While the others are on their way, reading the clock is free.
    const now = performance.now();
    if (!barrier.pass(this.sequence, code, this.registers)) return this.step(code, 0, length, finish);
    this.#steps++;
    this.#passedAt = now;
    this.code = code;
    return finish(this, undefined, COLLECTIVE_OUTCOME_DONE);
  }

  #findShmBarrier(): ShmBarrier | null | undefined {
    if (this.#shmBarrier === undefined && this.#steps > 0 && !this.team.ended) this.#openShmBarrier();
    return this.#shmBarrier;
  }

  #openShmBarrier(): void {
    const { team, runtime } = this;
    this.#shmBarrier = null;
    // A trace must see each wait.
    if (runtime.tracer) return;
    const memory = native.teamShmBarrier(this.number);
    if (memory.byteLength === 0) return;
    this.#shmBarrier = new ShmBarrier(memory, team.pe, team.size, runtime.waitPolicy);
    // The memory keeps the heaps of the whole host mapped.
    team.onEnd(() => detach(memory));
  }

  step<T>(
    code: number,
    root: number,
    length: number,
    finish: Finish<T>,
    data?: ArrayBufferView,
    output?: ArrayBufferView,
    lengths?: ArrayBufferView,
  ): Soon<T> {
    this.#steps++;
    this.#prepare(code, root, length);
    const { tracer } = this.runtime;
    try {
      tracer?.beginWait();
      // Each argument costs time, even one that is undefined.
      if (data === undefined) native.collectiveScalar();
      else if (output === undefined) native.collectiveInPlace(data);
      else native.collectiveWithOutput(data, output, lengths);
      tracer?.endWait();
    } catch (error) {
      throw this.abandon(error);
    }
    const task = this.registers[COLLECTIVE_REGISTER_TASK];
    return task === 0 ? this.#finish(finish, data) : this.#wait(task, finish, data && [data, output, lengths]);
  }

  /** Runs a native task that takes steps of its own. `start` gets the team's number, and returns the task's, or 0. */
  async runTask(start: (team: number) => number, buffers?: Lent): Promise<void> {
    this.#steps++;
    this.#prepare(this.code, this.root, this.length);
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    try {
      const task = start(this.number);
      if (task === 0) return;
      const started = { name: this.name, buffers, describe: () => this.#describeStall(), finish() {} };
      this.runtime.tasks.adopt(task, started, resolve, reject);
      await promise;
    } catch (error) {
      const refused = this.team.ended ? null : native.collectiveTakeRefused(this.number);
      if (!refused) throw this.abandon(error);
      [this.code, this.root, this.length] = refused;
      await this.#explain(this, this.code & FAULT ? { error } : undefined);
    }
  }

  #prepare(code: number, root: number, length: number): void {
    this.team.assertLive();
    if (this.#broken) throw this.#broken;
    const { registers } = this;
    this.#passedAt = 0;
    registers[COLLECTIVE_REGISTER_TEAM] = this.number;
    registers[COLLECTIVE_REGISTER_SEQUENCE] = this.sequence;
    registers[COLLECTIVE_REGISTER_CODE] = this.code = code;
    registers[COLLECTIVE_REGISTER_ROOT] = this.root = root;
    registers[COLLECTIVE_REGISTER_LENGTH] = this.length = length;
  }

  #finish<T>(finish: Finish<T>, data: ArrayBufferView | undefined): Soon<T> {
    const outcome = this.registers[COLLECTIVE_REGISTER_OUTCOME];
    return outcome === COLLECTIVE_OUTCOME_REFUSED && this.code !== FAULT
      ? this.#explain(this)
      : finish(this, data, outcome);
  }

  #wait<T>(task: number, finish: Finish<T>, buffers: Lent | undefined): Promise<T> {
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    let finished = false;
    const started = {
      name: this.name,
      buffers,
      describe: () => this.#describeStall(),
      finish: () => {
        finished = true;
        return this.#finish(finish, buffers?.[0]);
      },
    };
    this.runtime.tasks.adopt(task, started, resolve, (error) => reject(finished ? error : this.abandon(error)));
    return promise;
  }

  #describeStall(): Promise<Stall> {
    this.#inquiry ??= describeStall(this.team, this.number, this.title(), this.#shmBarrier?.history() ?? []).finally(
      () => (this.#inquiry = undefined),
    );
    return this.#inquiry;
  }

  /** For a collective that stops halfway, which leaves the members out of step for good. Returns the error. */
  abandon(error: unknown): unknown {
    this.runtime.tracer?.endWait();
    if (!(error instanceof DistributedError) || error.kind === "network" || this.runtime.ended) return error;
    const pes = error.pes.length > 0 ? error.pes : [this.runtime.pe];
    const message = `team "${this.team.name}" can run no more collectives, as one failed halfway: ${error.message}`;
    this.#broken = new DistributedError("communication", message, { pes, cause: error });
    this.team.giveUpBarriers();
    native.teamAbandon(this.number, `PE ${this.runtime.pe} gave up ${this.title()}: ${error.message}`, [...pes]);
    return error;
  }
}
