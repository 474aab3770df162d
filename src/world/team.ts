import { type DType, type Elements, elementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { type HandleRef, PACK, registerHandleType } from "../codec/index.ts";
import { collective, releaseCollectives, type Steps, TeamCollectives } from "../collectives/index.ts";
import type { PeRange, Team } from "../collectives/team.ts";
import { heapElements } from "../memory/window.ts";
import { messagesOf, teamOfHandle } from "../messages/message-layer.ts";
import { ObjectTable } from "../messages/object-table.ts";
import { HANDLE_TYPES } from "../messages/shared-object.ts";
import { CONTEXT, contextOf, TeamContext } from "../runtime/team-context.ts";
import type { TeamLike } from "../runtime/team-like.ts";
import { checkColor, listPes } from "./membership.ts";

/** Every member proposes an id that no other PE can, and a new team takes that of its first member. */
let idsProposed = 0;

export class TeamHandle extends TeamCollectives implements Team {
  readonly pe: number;
  readonly size: number;
  readonly worldPes: readonly number[];
  readonly name: string;
  readonly #context: TeamContext;
  #children = 0;

  constructor(context: TeamContext) {
    super(context);
    this.pe = context.pe;
    this.size = context.size;
    this.worldPes = Object.freeze([...context.worldPes]);
    this.name = context.name;
    this.#context = context;
    context.facade = this;
  }

  get [CONTEXT](): TeamContext {
    return this.#context;
  }

  async flush(): Promise<void> {
    const context = this.#context;
    const { runtime } = context;
    const [messages, operations] = [messagesOf(context).sends.flush(), context.finishOperations()];
    await (messages || operations ? Promise.all([messages, operations]) : runtime.yieldIfDue(undefined));
    runtime.assertLive();
  }

  split(color: number | null, key = 0): Promise<Team | null> {
    return collective(
      this.#context,
      "split",
      () => checkColor(color, key),
      async (steps) => {
        const proposals = await steps.allgather({ color, key, pe: this.pe, id: this.#proposeId() });
        const members = proposals
          .filter((proposal) => proposal.color === color)
          .sort((a, b) => a.key - b.key || a.pe - b.pe);
        return this.#form(steps, color === null ? [] : members, `:${color}`);
      },
    );
  }

  subteam(pes: readonly number[] | PeRange): Promise<Team | null> {
    let listed: number[];
    const check = () => {
      listed = listPes(this.#context, pes);
      return listed.length <= 16
        ? `PEs [${listed.join(", ")}]`
        : `${listed.length} PEs with hash ${Bun.hash(listed.join())}`;
    };
    return collective(this.#context, "subteam", check, async (steps) => {
      const ids = await steps.allgather(this.#proposeId());
      return this.#form(steps, listed.includes(this.pe) ? listed.map((pe) => ({ pe, id: ids[pe] })) : [], "");
    });
  }

  translate(pe: number, other: TeamLike): number | null {
    return contextOf(other).teamPe(this.worldPes[this.#context.checkPe(pe)]) ?? null;
  }

  buffer<D extends DType>(dtype: D, length: number): Elements<D> {
    this.#context.assertLive();
    return heapElements(this.#context.runtime, elementType(dtype), length);
  }

  free(): Promise<void> {
    const context = this.#context;
    const check = () => {
      if (context.id === 0) throw new DistributedError("topology", "the world cannot be freed. Use shutdown().");
      return "";
    };
    return collective(context, "free", check, async (steps) => {
      await steps.barrier();
      ObjectTable.of(context).closeAll();
      await steps.barrier();
      context.end(new DistributedError("runtime", `team "${this.name}" has been freed`));
      releaseCollectives(context);
    });
  }

  [PACK](): HandleRef {
    const context = this.#context;
    context.assertLive();
    const checkTarget = (worldPe: number) => context.checkReceiver(worldPe);
    return { type: HANDLE_TYPES.team, fields: [context.id], checkTarget, sent() {} };
  }

  [Bun.inspect.custom](): string {
    return `Team "${this.name}" (PE ${this.pe} of ${this.size})`;
  }

  #proposeId(): number {
    const { runtime } = this.#context;
    return ++idsProposed * runtime.size + runtime.pe;
  }

  /** `members` is empty on a PE that joins no team. */
  async #form(steps: Steps, members: readonly { pe: number; id: number }[], suffix: string): Promise<Team | null> {
    const name = `${this.name}/${++this.#children}${suffix}`;
    const worldPes = members.map(({ pe }) => this.worldPes[pe]);
    const team = members[0] && new TeamHandle(new TeamContext(this.#context.runtime, members[0].id, name, worldPes));
    // Nobody uses the team until every member knows it.
    await steps.allgather(null);
    return team ?? null;
  }
}

registerHandleType(HANDLE_TYPES.team, ([id], arrival) => teamOfHandle(id, arrival).facade);
