import { elementTypeOf } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { formatBytes, show } from "../base/format.ts";
import type { Team } from "../collectives/team.ts";
import { type ActiveMessage, activeMessage, keepHandles } from "../messages/active-message.ts";
import { footprint } from "../messages/footprint.ts";
import { contextOf, type TeamContext } from "../runtime/team-context.ts";
import type { PointToPoint } from "./types.ts";

/** The limit on bytes that wait for a `recv`. It equals the limit on calls that wait to be sent. */
const MOST_WAITING_BYTES = 2 ** 32;

interface Received {
  from: number;
  data: unknown;
}

/** MPI's unexpected-message queue: it keeps what `send` delivers until a `recv` matches it by sender and tag. */
class MessageQueue {
  readonly #context: TeamContext;
  readonly #deliver: ActiveMessage<[number, number, unknown], void>;
  /** By tag, then by sender, oldest first. A sender goes to the back of its tag's map when it has been served. */
  readonly #messages = new Map<number, Map<number, Set<Received>>>();
  #waitingBytes = 0;

  constructor(team: Team) {
    this.#context = contextOf(team);
    this.#deliver = activeMessage(team, "phyllo/training send", (from: number, tag: number, data: unknown) => {
      if (this.#waitingBytes > MOST_WAITING_BYTES) throw this.#full();
      this.#waitingBytes += footprint(data);
      const senders = this.#messages.get(tag) ?? new Map<number, Set<Received>>();
      this.#messages.set(tag, senders.set(from, (senders.get(from) ?? new Set()).add({ from, data })));
    });
    keepHandles(this.#deliver);
  }

  async send(data: unknown, to: number, tag: number): Promise<void> {
    await this.#deliver.call(this.#context.checkPe(to, "send's rank"), this.#context.pe, checkTag(tag), data);
  }

  /** Earlier calls get earlier messages, as watchers are tested in order. `check` may refuse a message by throwing. */
  async receive(from: number | undefined, tag: number, check?: (message: Received) => void): Promise<Received> {
    const { name, worldPes, runtime } = this.#context;
    checkTag(tag);
    const describe = () => ({
      text: `recv on team "${name}" waits for ${from === undefined ? "any rank" : `rank ${from}`} to send with tag ${tag}`,
      pes: from === undefined ? [] : [worldPes[from]],
    });
    const take = () => {
      this.#context.assertLive();
      return this.#take(from, tag, check);
    };
    return runtime.watchers.until(take, describe);
  }

  #full(): DistributedError {
    const text = `over ${formatBytes(MOST_WAITING_BYTES)} that were sent to rank ${this.#context.pe} wait for its recv`;
    return new DistributedError("runtime", `${text}. Have the senders wait for an answer now and then.`);
  }

  #take(from: number | undefined, tag: number, check?: (message: Received) => void): Received | undefined {
    const senders = this.#messages.get(tag);
    const queue = from === undefined ? senders?.values().next().value : senders?.get(from);
    const message = queue?.values().next().value;
    if (!senders || !queue || !message) return undefined;
    check?.(message);
    queue.delete(message);
    this.#waitingBytes -= footprint(message.data);
    senders.delete(message.from);
    if (queue.size > 0) senders.set(message.from, queue);
    if (senders.size === 0) this.#messages.delete(tag);
    return message;
  }
}

function checkTag(tag: unknown): number {
  if (Number.isSafeInteger(tag)) return tag as number;
  throw new DistributedError("tensor", `a tag must be an integer, but is ${show(tag)}`);
}

function shapeOf(value: unknown): string {
  const type = elementTypeOf(value);
  return type ? `${type.name}[${(value as Uint8Array).length}]` : show(value);
}

/** `send` and `recv` over a team's active messages. */
export function pointToPoint(team: Team): PointToPoint {
  const queue = new MessageQueue(team);
  const sender = (from: number) => contextOf(team).checkPe(from, "recv's rank");
  return {
    send: (data, to, tag = 0) => queue.send(data, to, tag),
    recv: async (from, tag = 0) => (await queue.receive(sender(from), tag)).data as never,
    recvAny: (tag = 0) => queue.receive(undefined, tag) as never,
    async recvInto(target, from, tag = 0) {
      if (!elementTypeOf(target))
        throw new DistributedError("tensor", `recvInto needs a typed array, not ${show(target)}`);
      const { data } = await queue.receive(sender(from), tag, ({ data }) => {
        if (shapeOf(data) === shapeOf(target)) return;
        const message = `recvInto's target is ${shapeOf(target)}, but rank ${from} sent ${shapeOf(data)}`;
        throw new DistributedError("tensor", message, { pes: [team.worldPes[from]] });
      });
      target.set(data as never);
      return target;
    },
  };
}
