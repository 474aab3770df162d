import { DistributedError } from "../base/errors.ts";
import { show } from "../base/format.ts";
import { type HandleRef, PACK } from "../codec/index.ts";
import type { Team } from "../collectives/team.ts";
import { CONTEXT, contextOf } from "../runtime/team-context.ts";
import type { Registered } from "./backends.ts";
import { pointToPoint } from "./point-to-point.ts";
import { type Backend, OPERATIONS, type ProcessGroup } from "./types.ts";

type Calls = Record<string, ((...args: unknown[]) => unknown) | undefined>;

/** The state behind a `ProcessGroup`: a team, the backend that carries its calls, and its subgroups. */
export class Group {
  readonly #team: Team;
  readonly #transport: string;
  readonly #custom: Registered | undefined;
  /** Ends the team, once its subgroups have ended. */
  readonly #end: () => Promise<void>;
  readonly #subgroups = new Set<Group>();
  #backend: Backend | undefined;
  #destroyed: Promise<void> | undefined;

  constructor(team: Team, transport: string, custom: Registered | undefined, end: () => Promise<void>) {
    this.#team = team;
    this.#transport = transport;
    this.#custom = custom;
    this.#end = end;
  }

  /** Collective. */
  async open(): Promise<ProcessGroup> {
    const team = this.#team as unknown as Calls;
    const own = {
      ...Object.fromEntries(OPERATIONS.map((name) => [name, team[name]?.bind(team)])),
      ...pointToPoint(this.#team),
    };
    // The base's subgroups stay on Phyllo's transport, or a backend that made one would never finish starting.
    const base = this.#facade(this.#transport, own, undefined);
    const custom = this.#custom;
    if (!custom) return base;
    let failure: { cause: unknown } | undefined;
    try {
      this.#backend = await custom.create(base);
      if (typeof this.#backend !== "object" || !this.#backend)
        throw new TypeError(`it returned ${show(this.#backend)}`);
    } catch (cause) {
      failure = { cause };
    }
    const problems = await this.#team.allgather(failure && `${failure.cause}`);
    const rank = problems.findIndex((problem) => problem !== undefined);
    if (rank < 0) return this.#facade(custom.name, this.#backend as Backend, custom);
    const message = `the backend ${show(custom.name)} could not start on rank ${rank}: ${problems[rank]}`;
    throw new DistributedError("integration", message, {
      ...failure,
      pes: [this.#team.worldPes[rank]],
      library: custom.name,
    });
  }

  /** Not collective. Closes the backends of this group and its subgroups, each once. */
  async closeBackends(): Promise<void> {
    for (const subgroup of this.#subgroups) await subgroup.closeBackends();
    const backend = this.#backend;
    this.#backend = undefined;
    await backend?.close?.();
  }

  #destroy(): Promise<void> {
    const context = contextOf(this.#team);
    const destroy = async () => {
      // Team 0 is the world, whose shutdown ends all other teams too.
      if (context.id !== 0) for (const subgroup of [...this.#subgroups]) await subgroup.#destroy();
      if (context.id === 0 || !context.ended) await this.#end();
      if (context.id !== 0) await this.closeBackends();
    };
    this.#destroyed ??= destroy().catch((error) => {
      // The ranks disagreed about the call, and may try again.
      if (!context.ended) this.#destroyed = undefined;
      throw error;
    });
    return this.#destroyed;
  }

  /** Makes the `ProcessGroup`. It is a plain object, so that a backend can spread it. */
  #facade(backend: string, carrier: Backend, custom: Registered | undefined): ProcessGroup {
    const team = this.#team;
    const carried = OPERATIONS.map((name) => {
      const call = (carrier as Calls)[name];
      const absent = () => Promise.reject(this.#error(`the backend ${show(backend)} has no ${name}`));
      return [name, this.#whileOpen(call ? (...args: unknown[]) => call.apply(carrier, args) : absent)];
    });
    const subteam = this.#whileOpen((ranks: Parameters<Team["subteam"]>[0]) =>
      this.#adopt(team.subteam(ranks), custom),
    );
    const split = this.#whileOpen((color: number | null, key?: number) => this.#adopt(team.split(color, key), custom));
    const group: ProcessGroup = {
      ...(Object.fromEntries(carried) as Pick<ProcessGroup, (typeof OPERATIONS)[number]>),
      pe: team.pe,
      size: team.size,
      rank: team.pe,
      worldSize: team.size,
      worldPes: team.worldPes,
      name: team.name,
      backend,
      split,
      subteam,
      newGroup: subteam,
      subgroups: async (size) => (await split(this.#colorFor(size))) as ProcessGroup,
      flush: this.#whileOpen(() => team.flush()),
      translate: team.translate.bind(team),
      buffer: team.buffer.bind(team),
      destroy: () => this.#destroy(),
      free: () => this.#destroy(),
    };
    return Object.assign(group, {
      [CONTEXT]: contextOf(team),
      [PACK]: () => (team as unknown as { [PACK](): HandleRef })[PACK](),
      [Bun.inspect.custom]: () => `ProcessGroup "${team.name}" (rank ${team.pe} of ${team.size}, on ${backend})`,
    });
  }

  #colorFor(size: number | undefined): number {
    const { runtime, pe } = contextOf(this.#team);
    if (size === undefined) return runtime.leaders[runtime.pe];
    if (Number.isSafeInteger(size) && size > 0) return Math.floor(pe / size);
    throw new DistributedError("topology", `a subgroup's size must be a whole number, 1 or more, but is ${show(size)}`);
  }

  async #adopt(forming: Promise<Team | null>, custom: Registered | undefined): Promise<ProcessGroup | null> {
    const team = await forming;
    if (!team) return null;
    const subgroup: Group = new Group(team, this.#transport, custom, async () => {
      await team.free();
      this.#subgroups.delete(subgroup);
    });
    this.#subgroups.add(subgroup);
    return subgroup.open();
  }

  #whileOpen<A extends unknown[], R>(call: (...args: A) => R): (...args: A) => R | Promise<never> {
    const context = contextOf(this.#team);
    return (...args) => {
      if (!context.ended) return call(...args);
      const lost = context.ended.kind === "network" && !this.#destroyed;
      return Promise.reject(
        lost ? context.ended : this.#error(`the process group "${context.name}" has been destroyed`),
      );
    };
  }

  #error(message: string): DistributedError {
    return new DistributedError("processGroup", message);
  }
}
