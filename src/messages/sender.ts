// The sending side's state: what all of a world's remote handlers share, and what those of one team share.
import { DistributedError } from "../base/errors.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { BarrierOrder } from "./barrier-order.ts";
import { type CallLedger, Calls } from "./calls.ts";
import { CompletionScope } from "./completion-scope.ts";
import { Outboxes } from "./outboxes.ts";
import { ANY_GROUP, MARK_SETTLED, MARK_STARTED, MAX_BINDINGS } from "./wire.ts";

export class Sender {
  readonly outboxes: Outboxes;
  readonly calls: Calls;
  readonly barrierOrder: BarrierOrder;
  /** The messages that `waitAll` covers. */
  readonly unsettled: CompletionScope;
  readonly #teams = new Set<TeamSender>();
  #sentOnFreedTeams = 0;
  readonly #freeIds: number[] = [];
  #nextId = 0;

  constructor(readonly runtime: Runtime) {
    this.outboxes = new Outboxes(runtime);
    this.calls = new Calls(runtime);
    this.barrierOrder = new BarrierOrder(runtime);
    this.unsettled = new CompletionScope(this, "waitAll", MARK_SETTLED, ANY_GROUP);
  }

  addTeam(team: TeamContext): TeamSender {
    const sender = new TeamSender(this, team);
    this.#teams.add(sender);
    team.onEnd(() => {
      this.#teams.delete(sender);
      this.outboxes.nextGeneration();
      this.#sentOnFreedTeams += team.sent;
    });
    return sender;
  }

  get messagesSent(): number {
    this.outboxes.endRuns();
    return this.#teams.values().reduce((sum, { team }) => sum + team.sent, this.#sentOnFreedTeams);
  }

  /** An id for a remote handler's bindings. */
  claimId(): number {
    if (this.#freeIds.length > 0 || this.#nextId < MAX_BINDINGS) return this.#freeIds.pop() ?? this.#nextId++;
    throw new DistributedError("runtime", `a PE can use at most ${MAX_BINDINGS} message names and task groups at once`);
  }

  releaseId(id: number): void {
    this.#freeIds.push(id);
  }

  /** Resolves when every message that this PE has sent so far has settled. */
  async waitAll(): Promise<void> {
    this.runtime.assertLive();
    for (const team of this.#teams) team.addCallTargets(this.unsettled);
    await this.wait(this.unsettled);
  }

  /** The program's wait for a scope of settled messages. */
  wait(scope: CompletionScope): Promise<void> | undefined {
    this.renewAllowance();
    return scope.wait() ?? this.runtime.yieldIfDue(undefined);
  }

  /**
   * Call as the program begins any wait for its messages, after which `send` should accept more. The teams share that
   * allowance, so sends which the wait does not cover are flushed too, without the program waiting for those.
   */
  renewAllowance(): void {
    const { outboxes } = this;
    const teams = [...this.#teams];
    if (!outboxes.wantsFlush && teams.some(({ unflushed }) => unflushed.hasTargets)) return;
    outboxes.flushing(teams.flatMap(({ unflushed }) => unflushed.wait() ?? []));
  }
}

export class TeamSender implements CallLedger {
  readonly callsTo: Uint32Array;
  /** The messages that the team's `flush` covers. */
  readonly unflushed: CompletionScope;

  constructor(
    readonly sender: Sender,
    readonly team: TeamContext,
  ) {
    this.callsTo = new Uint32Array(team.runtime.size);
    this.unflushed = new CompletionScope(sender, `flush on team "${team.name}"`, MARK_STARTED, team.id);
  }

  addSendTarget(worldPe: number): void {
    this.unflushed.addTarget(worldPe);
    this.sender.unsettled.addTarget(worldPe);
  }

  /** A call's reply shows that it is done, so only the targets of unanswered calls need a marker. */
  addCallTargets(scope: CompletionScope): void {
    if (this.team.unfinished === 0) return;
    for (const worldPe of this.team.worldPes) if (this.callsTo[worldPe] > 0) scope.addTarget(worldPe);
  }

  /** Settles when the handlers of the messages sent so far have started; undefined if they have. */
  flush(): Promise<void> | undefined {
    this.addCallTargets(this.unflushed);
    const flushed = this.unflushed.wait();
    this.sender.renewAllowance();
    return flushed;
  }
}
