import { DistributedError } from "../base/errors.ts";
import { Queue } from "../base/queue.ts";
import { native } from "../native/index.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import type { Tracer } from "../runtime/tracer.ts";
import { Buffers } from "./buffers.ts";
import type { Gate } from "./gate.ts";
import { findGate, leaveGate, openGate } from "./gate-table.ts";
import { explainRefusal } from "./refusal.ts";
import { CODE, LENGTH, OUTCOME, ROOT, SEQUENCE, TASK, TEAM } from "./registers.ts";
import { FAULT, Outcome } from "./signature.ts";
import { describeStall } from "./stall.ts";

const DONE = Promise.resolve();

/** Most collectives finish within the call, and then make no promise of their own. */
export type Soon<T> = T | Promise<T>;

/** A collective, as one or more steps. What it throws before its first step is a bad argument. */
export type Operation<T, A, B, C> = (channel: Channel, a: A, b: B, c: C) => Soon<T>;

/** Runs while the registers hold the step's result. `first` is the step's first array. */
export type Finish<T> = (channel: Channel, first: ArrayBufferView | undefined, outcome: number) => Soon<T>;

export interface Runner {
  call<T, A, B, C>(name: string, operation: Operation<T, A, B, C>, a: A, b: B, c: C): Promise<T>;
}

const channels = new WeakMap<TeamContext, Channel>();

/** A team's collectives, which run one at a time in the order of their calls. */
export class Channel implements Runner {
  readonly runtime: Runtime;
  readonly registers: Float64Array;
  /** What native code knows the team by. */
  readonly number: number;
  /** The running collective's name and its place in the team's order, from 1. */
  name = "";
  sequence = 0;
  /** What a named collective was passed, until the members have agreed on it. */
  passed: string | undefined;
  /** Takes back the handles in a value that no member will decode. */
  onRefusal: (() => void) | undefined;
  /** Set while a collective that is queued may never get its turn. What this rejects with fails that collective. */
  watchQueued: ((name: string) => Promise<unknown>) | undefined;
  /** The signature of the latest step. */
  code = 0;
  root = 0;
  length = 0;
  /** The sums that the last barrier ended with. */
  readonly settled = { sent: 0, done: 0 };
  /** Null once it is known that there is none to use. */
  gate: Gate | null | undefined;
  #steps = 0;
  #busy = false;
  /** When the latest step began if it passed the gate, and else 0. */
  #passedAt = 0;
  #broken: DistributedError | undefined;
  #buffers: Buffers | undefined;
  readonly #queue = new Queue<() => void>();

  static of(team: TeamContext): Channel {
    const channel = channels.get(team) ?? new Channel(team);
    channels.set(team, channel);
    return channel;
  }

  private constructor(readonly team: TeamContext) {
    team.assertLive();
    this.runtime = team.runtime;
    this.registers = team.runtime.registers.f64;
    this.number = native.collectivesJoin(team.id, [...team.worldPes]);
    openGate(team);
  }

  get buffers(): Buffers {
    this.#buffers ??= new Buffers(this.team.size);
    return this.#buffers;
  }

  /** How many collectives the program has called, and how many of them are over. */
  get progress(): { called: number; over: number } {
    return { called: this.sequence + this.#queue.length, over: this.sequence - Number(this.#busy) };
  }

  /** `allreduce #12 on team "world"`. */
  title(name = this.name): string {
    return `${name} #${this.sequence} on team "${this.team.name}"`;
  }

  release(): void {
    this.#buffers = undefined;
    if (this.runtime.ended) return;
    native.collectivesLeave(this.number);
    leaveGate(this.team);
  }

  call<T, A, B, C>(name: string, operation: Operation<T, A, B, C>, a: A, b: B, c: C): Promise<T> {
    let result: Soon<T>;
    try {
      this.team.enterCollective(name);
      if (this.#busy) return this.#enqueue(name, operation, a, b, c);
    } catch (error) {
      return Promise.reject(error);
    }
    this.#busy = true;
    const { epoch } = this.team;
    try {
      result = this.#run(name, operation, a, b, c);
    } catch (error) {
      result = Promise.reject(error);
    }
    if (result instanceof Promise) return this.#holdThrough(result);
    if (this.#queue.length === 0) this.#busy = false;
    else this.#advance();
    const fair = this.fairly(result, epoch);
    return fair === undefined ? (DONE as Promise<T>) : Promise.resolve(fair);
  }

  /** Whether timers and handlers have waited long enough. Call it straight after a step. */
  isTurnDue(): boolean {
    return (this.#passedAt || performance.now()) >= this.runtime.progress.deadline;
  }

  /**
   * Puts a result off now and then, lest a loop of collectives starve timers. Not if a barrier has been passed since
   * `epoch`: the program's next statements must run before the messages that the barrier has released.
   */
  fairly<T>(result: T, epoch: number): Soon<T> {
    return this.team.epoch === epoch && this.isTurnDue() ? this.#nextTurn(result) : result;
  }

  // A method that makes a closure allocates on every call, so those on the quick path leave that to others.
  #nextTurn<T>(result: T): Promise<T> {
    return this.runtime.progress.nextTurn().then(() => result);
  }

  #enqueue<T, A, B, C>(name: string, operation: Operation<T, A, B, C>, a: A, b: B, c: C): Promise<T> {
    return new Promise((resolve, reject) => {
      const run = async () => {
        const { epoch } = this.team;
        return this.fairly(await this.#run(name, operation, a, b, c), epoch);
      };
      this.#queue.push(() => this.#holdThrough(run()).then(resolve, reject));
      this.watchQueued?.(name).catch((error) => reject(this.abandon(error)));
    });
  }

  #holdThrough<T>(result: Promise<T>): Promise<T> {
    // The caller gets a promise of its own, so that a rejection which it ignores is still reported.
    return result.finally(this.#advance);
  }

  readonly #advance = (): void => {
    const next = this.#queue.shift();
    if (next) next();
    else this.#busy = false;
    this.runtime.watchers.recheck();
  };

  #run<T, A, B, C>(name: string, operation: Operation<T, A, B, C>, a: A, b: B, c: C): Soon<T> {
    this.name = name;
    this.sequence++;
    const { tracer } = this.runtime;
    return tracer ? this.#trace(tracer, operation, a, b, c) : this.attempt(operation, a, b, c);
  }

  #trace<T, A, B, C>(tracer: Tracer, operation: Operation<T, A, B, C>, a: A, b: B, c: C): Soon<T> {
    const { name } = this;
    const [start, args] = [performance.now(), { team: this.team.name, sequence: this.sequence }];
    const record = () => tracer.span("collectives", name, start, args);
    const result = this.attempt(operation, a, b, c);
    if (result instanceof Promise) return result.finally(record);
    record();
    return result;
  }

  /** Runs an operation in the place that is held now. If it throws before a step, it rejects on every member. */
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
    return this.step(FAULT, 0, 0, () => explainRefusal(this, { error }));
  }

  /** Enters the running collective in the history that stalled peers ask for. */
  note(code: number, label: string): void {
    this.#prepare(code, 0, 0);
    native.collectiveNote(label.replaceAll("\n", " ").slice(0, 200));
  }

  /** A step that reduces the first `length` registers, as f64s, for all members. */
  reduceRegisters<T>(code: number, length: number, finish: Finish<T>): Soon<T> {
    const gate = this.gate ?? this.#lookForGate();
    if (!gate || this.#broken || this.team.ended) return this.step(code, 0, length, finish);
    gate.arrive(code, this.registers);
    // While the others are on their way, reading the clock is free.
    const now = performance.now();
    if (!gate.pass(this.sequence, code, this.registers)) return this.step(code, 0, length, finish);
    this.#steps++;
    this.#passedAt = now;
    this.code = code;
    return finish(this, undefined, Outcome.done);
  }

  #lookForGate(): Gate | null | undefined {
    // A trace must see each wait.
    if (this.gate === undefined && this.#steps > 0 && !this.team.ended) {
      this.gate = this.runtime.tracer ? null : (findGate(this.team) ?? null);
    }
    return this.gate;
  }

  /** One exchange with the other members. */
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
      else if (output === undefined && lengths === undefined) native.collectiveInPlace(data);
      else native.collectiveArrays(data, output, lengths);
      tracer?.endWait();
    } catch (error) {
      throw this.abandon(error);
    }
    const task = this.registers[TASK];
    return task === 0 ? this.#finish(finish, data) : this.#wait(task, finish, data && [data, output, lengths]);
  }

  #prepare(code: number, root: number, length: number): void {
    this.team.assertLive();
    if (this.#broken) throw this.#broken;
    const { registers } = this;
    this.#passedAt = 0;
    registers[TEAM] = this.number;
    registers[SEQUENCE] = this.sequence;
    registers[CODE] = this.code = code;
    registers[ROOT] = this.root = root;
    registers[LENGTH] = this.length = length;
  }

  #finish<T>(finish: Finish<T>, data: ArrayBufferView | undefined): Soon<T> {
    const outcome = this.registers[OUTCOME];
    return outcome === Outcome.refused && this.code !== FAULT ? explainRefusal(this) : finish(this, data, outcome);
  }

  #wait<T>(task: number, finish: Finish<T>, buffers: (ArrayBufferView | undefined)[] | undefined): Promise<T> {
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    let finished = false;
    const started = {
      name: this.name,
      buffers,
      describe: () => describeStall(this),
      finish: () => {
        finished = true;
        return this.#finish(finish, buffers?.[0]);
      },
    };
    this.runtime.tasks.adopt(task, started, resolve, (error) => reject(finished ? error : this.abandon(error)));
    return promise;
  }

  /** For a collective that stops halfway, which leaves the members out of step for good. Returns the error. */
  abandon(error: unknown): unknown {
    this.runtime.tracer?.endWait();
    if (!(error instanceof DistributedError) || error.kind === "network" || this.runtime.ended) return error;
    const pes = error.pes.length > 0 ? error.pes : [this.runtime.pe];
    const message = `team "${this.team.name}" can run no more collectives, as one failed halfway: ${error.message}`;
    this.#broken = new DistributedError("communication", message, { pes, cause: error });
    this.team.giveUpBarriers();
    native.collectivesAbandon(this.number, `PE ${this.runtime.pe} gave up ${this.title()}: ${error.message}`, [...pes]);
    return error;
  }
}
