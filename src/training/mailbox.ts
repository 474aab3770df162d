import { elementTypeOf } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import { formatBytes, show } from "../base/format.ts";
import type { Team } from "../collectives/team.ts";
import { type ActiveMessage, activeMessage, routeOf } from "../messages/active-message.ts";
import { footprint } from "../messages/footprint.ts";
import { contextOf, type TeamContext } from "../runtime/team-context.ts";
import type { PointToPoint } from "./types.ts";

const NAME = "phyllo/training send";
/** As high as the limit on calls that wait to leave. */
const MOST_WAITING_BYTES = 2 ** 32;

interface Letter {
  from: number;
  data: unknown;
}

/** Keeps what `send` delivers until a `recv` asks for it. */
class Mailbox {
  readonly #context: TeamContext;
  readonly #deliver: ActiveMessage<[number, number, unknown], void>;
  /** By tag, then by sender, oldest first. A sender goes to the back of its tag's map when it has been served. */
  readonly #letters = new Map<number, Map<number, Set<Letter>>>();
  #waitingBytes = 0;

  constructor(team: Team) {
    this.#context = contextOf(team);
    this.#deliver = activeMessage(team, NAME, (from: number, tag: number, data: unknown) => {
      if (this.#waitingBytes > MOST_WAITING_BYTES) throw this.#full();
      this.#waitingBytes += footprint(data);
      const senders = this.#letters.get(tag) ?? new Map<number, Set<Letter>>();
      this.#letters.set(tag, senders.set(from, (senders.get(from) ?? new Set()).add({ from, data })));
    });
    routeOf(this.#deliver).teamMail.channel(NAME).keepsHandles = true;
  }

  async send(data: unknown, to: number, tag: number): Promise<void> {
    await this.#deliver.call(this.#context.checkPe(to, "send's rank"), this.#context.pe, checkTag(tag), data);
  }

  /** Watchers are tested in the order made, so earlier calls get earlier letters. `vet` may refuse one by throwing. */
  async receive(from: number | undefined, tag: number, vet?: (letter: Letter) => void): Promise<Letter> {
    const { name, worldPes, runtime } = this.#context;
    checkTag(tag);
    const describe = () => ({
      text: `recv on team "${name}" waits for ${from === undefined ? "any rank" : `rank ${from}`} to send with tag ${tag}`,
      pes: from === undefined ? [] : [worldPes[from]],
    });
    const take = () => {
      this.#context.assertLive();
      return this.#take(from, tag, vet);
    };
    return runtime.watchers.until(take, describe);
  }

  #full(): DistributedError {
    const text = `over ${formatBytes(MOST_WAITING_BYTES)} that were sent to rank ${this.#context.pe} wait for its recv`;
    return new DistributedError("runtime", `${text}. Have the senders wait for an answer now and then.`);
  }

  #take(from: number | undefined, tag: number, vet?: (letter: Letter) => void): Letter | undefined {
    const senders = this.#letters.get(tag);
    const queue = from === undefined ? senders?.values().next().value : senders?.get(from);
    const letter = queue?.values().next().value;
    if (!senders || !queue || !letter) return undefined;
    vet?.(letter);
    queue.delete(letter);
    this.#waitingBytes -= footprint(letter.data);
    senders.delete(letter.from);
    if (queue.size > 0) senders.set(letter.from, queue);
    if (senders.size === 0) this.#letters.delete(tag);
    return letter;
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
  const mailbox = new Mailbox(team);
  const sender = (from: number) => contextOf(team).checkPe(from, "recv's rank");
  return {
    send: (data, to, tag = 0) => mailbox.send(data, to, tag),
    recv: async (from, tag = 0) => (await mailbox.receive(sender(from), tag)).data as never,
    recvAny: (tag = 0) => mailbox.receive(undefined, tag) as never,
    async recvInto(target, from, tag = 0) {
      if (!elementTypeOf(target))
        throw new DistributedError("tensor", `recvInto needs a typed array, not ${show(target)}`);
      const { data } = await mailbox.receive(sender(from), tag, ({ data }) => {
        if (shapeOf(data) === shapeOf(target)) return;
        const message = `recvInto's target is ${shapeOf(target)}, but rank ${from} sent ${shapeOf(data)}`;
        throw new DistributedError("tensor", message, { pes: [team.worldPes[from]] });
      });
      target.set(data as never);
      return target;
    },
  };
}
