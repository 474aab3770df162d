// Connections on which each side has proved that it knows the secret, without sending it. With no secret, which
// only loopback allows, each side checks instead that the other belongs to the same user.

import { createHmac, randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { Channel } from "../channel.ts";
import { peerUser } from "./peer-user.ts";

const PROTOCOL = "phyllo-rendezvous/2";
const HANDSHAKE_MS = 10_000;
/** The longest line that a stranger may send. */
const HANDSHAKE_LIMIT = 1024;

export interface Address {
  host: string;
  port: number;
}

interface Handshake {
  protocol?: unknown;
  nonce?: unknown;
  proof?: unknown;
  refused?: true;
}

export const formatAddress = ({ host, port }: Address): string => `${host.includes(":") ? `[${host}]` : host}:${port}`;

const newNonce = () => randomBytes(16).toString("hex");

function prove(secret: string, ...facts: unknown[]): string {
  return createHmac("sha256", secret).update(JSON.stringify(facts)).digest("hex");
}

function matches(claimed: unknown, expected: string): boolean {
  const [a, b] = [Buffer.from(typeof claimed === "string" ? claimed : ""), Buffer.from(expected)];
  return a.length === b.length && timingSafeEqual(a, b);
}

/** Runs one side of the handshake in bounded time and memory, and hands back the channel if `talk` is satisfied. */
async function shake<In extends object, Out extends object>(
  socket: Socket,
  patienceMs: number,
  talk: (channel: Channel<Handshake, Handshake>) => Promise<boolean>,
): Promise<Channel<In, Out> | undefined> {
  const channel = new Channel<Handshake, Handshake>(socket);
  const trustedLimit = channel.limit;
  channel.limit = HANDSHAKE_LIMIT;
  const timer = setTimeout(() => socket.destroy(), patienceMs);
  const trusted = await talk(channel);
  clearTimeout(timer);
  if (!trusted) return void channel.close();
  channel.limit = trustedLimit;
  socket.setNoDelay(true).setKeepAlive(true, HANDSHAKE_MS);
  return channel as unknown as Channel<In, Out>;
}

/** A listener that passes on only those who know the secret. It never keeps the process alive. */
export class Door<In extends object, Out extends object> {
  /** How many callers spoke the protocol but had another secret. */
  refused = 0;
  readonly #server = createServer((socket) => void this.#greet(socket)).unref();
  readonly #strangers = new Set<Socket>();
  readonly #secret: string;
  readonly #admit: (channel: Channel<In, Out>) => void;

  constructor(secret: string, admit: (channel: Channel<In, Out>) => void) {
    this.#secret = secret;
    this.#admit = admit;
  }

  /** Resolves to the port. No host means every address. */
  async open(host: string | undefined, port: number): Promise<number> {
    await once(this.#server.listen({ host, port, backlog: 4096 }), "listening");
    return (this.#server.address() as AddressInfo).port;
  }

  close(): void {
    if (this.#server.listening) this.#server.close();
    for (const socket of this.#strangers) socket.destroy();
  }

  async #greet(socket: Socket): Promise<void> {
    this.#strangers.add(socket.unref());
    const channel = await shake<In, Out>(socket, HANDSHAKE_MS, async (channel) => {
      const nonce = newNonce();
      channel.send({ protocol: PROTOCOL, nonce });
      const reply = await channel.receive();
      if (reply?.protocol !== PROTOCOL) return false;
      if (!this.#secret && peerUser(socket) !== process.geteuid?.()) return false;
      const trusted = matches(reply.proof, prove(this.#secret, "caller", nonce, reply.nonce));
      channel.send(trusted ? { proof: prove(this.#secret, "door", nonce, reply.nonce) } : { refused: true });
      if (!trusted) this.refused++;
      return trusted;
    });
    this.#strangers.delete(socket);
    if (channel) this.#admit(channel);
  }
}

/** Why a call to a `Door` came to nothing. */
export type Rebuff = "absent" | "another secret" | "another user";

/** Connects to a `Door`. */
export async function knock<In extends object, Out extends object>(
  address: Address,
  secret: string,
  patienceMs: number,
): Promise<Channel<In, Out> | Rebuff> {
  let rebuff: Rebuff = "absent";
  const channel = await shake<In, Out>(connect(address), Math.min(patienceMs, HANDSHAKE_MS), async (channel) => {
    const greeting = await channel.receive();
    if (greeting?.protocol !== PROTOCOL) return false;
    const user = secret ? undefined : peerUser(channel.socket);
    if (!secret && user !== process.geteuid?.()) {
      if (user !== undefined) rebuff = "another user";
      return false;
    }
    const nonce = newNonce();
    channel.send({ protocol: PROTOCOL, nonce, proof: prove(secret, "caller", greeting.nonce, nonce) });
    const reply = await channel.receive();
    if (reply?.refused) rebuff = "another secret";
    return matches(reply?.proof, prove(secret, "door", greeting.nonce, nonce));
  });
  return channel ?? rebuff;
}
