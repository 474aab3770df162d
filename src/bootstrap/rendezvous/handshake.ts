// Mutual challenge-response authentication with HMAC-SHA256, in one and a half round trips: each side proves that it
// knows the secret without sending it. With no secret, which only loopback allows, each side checks instead that the
// other belongs to the same user.

import { createHmac, randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createConnection, createServer, type Socket } from "node:net";
import { Channel } from "./channel.ts";
import type { Address } from "./messages.ts";
import { peerUser } from "./peer-user.ts";

const PROTOCOL = "phyllo-rendezvous/3";
const HANDSHAKE_MS = 10_000;
/** The longest unfinished line that is kept from a peer that has proved nothing. */
const HANDSHAKE_LIMIT = 1024;

const newNonce = (): string => randomBytes(16).toString("hex");

/** The role is part of the proof, so that neither side's can be sent back as the other's. */
function prove(secret: string, role: "client" | "listener", ...nonces: string[]): string {
  return createHmac("sha256", secret)
    .update(JSON.stringify([role, ...nonces]))
    .digest("hex");
}

function matches(claimed: string, expected: string): boolean {
  const [a, b] = [Buffer.from(claimed), Buffer.from(expected)];
  return a.length === b.length && timingSafeEqual(a, b);
}

/** Runs one side of the handshake in bounded time and memory, and resolves to the channel if `verify` trusts the peer. */
async function authenticate(
  socket: Socket,
  timeoutMs: number,
  verify: (channel: Channel) => Promise<boolean>,
): Promise<Channel | undefined> {
  const channel = new Channel(socket);
  const trustedLimit = channel.lines.limit;
  channel.lines.limit = HANDSHAKE_LIMIT;
  const timer = setTimeout(() => socket.destroy(), timeoutMs);
  const trusted = await verify(channel);
  clearTimeout(timer);
  if (!trusted) return void channel.close();
  channel.lines.limit = trustedLimit;
  socket.setNoDelay(true).setKeepAlive(true, HANDSHAKE_MS);
  return channel;
}

/** Accepts connections, and passes on those that are authenticated. It never keeps the process alive. */
export class Listener {
  /** How many clients spoke the protocol but had another secret. */
  rejected = 0;
  readonly #server = createServer((socket) => void this.#challenge(socket)).unref();
  readonly #unauthenticated = new Set<Socket>();

  constructor(
    private readonly secret: string,
    private readonly accept: (channel: Channel) => void,
  ) {}

  /** Resolves to the port. No host means every address. */
  async open(host: string | undefined, port: number): Promise<number> {
    await once(this.#server.listen({ host, port, backlog: 4096 }), "listening");
    return (this.#server.address() as AddressInfo).port;
  }

  close(): void {
    if (this.#server.listening) this.#server.close();
    for (const socket of this.#unauthenticated) socket.destroy();
  }

  async #challenge(socket: Socket): Promise<void> {
    const { secret } = this;
    this.#unauthenticated.add(socket.unref());
    const channel = await authenticate(socket, HANDSHAKE_MS, async (channel) => {
      const nonce = newNonce();
      channel.send({ type: "challenge", protocol: PROTOCOL, nonce });
      const reply = await channel.receive();
      if (reply?.type !== "response" || reply.protocol !== PROTOCOL) return false;
      if (!secret && peerUser(socket) !== process.geteuid?.()) return false;
      const trusted = matches(reply.proof, prove(secret, "client", nonce, reply.nonce));
      channel.send(
        trusted ? { type: "accepted", proof: prove(secret, "listener", nonce, reply.nonce) } : { type: "rejected" },
      );
      if (!trusted) this.rejected++;
      return trusted;
    });
    this.#unauthenticated.delete(socket);
    if (channel) this.accept(channel);
  }
}

/** Why `connect` gave no channel. "absent" covers whatever did not answer as a `Listener` does. */
export type ConnectFailure = "absent" | "another secret" | "another user";

/** Connects to a `Listener`. */
export async function connect(address: Address, secret: string, timeoutMs: number): Promise<Channel | ConnectFailure> {
  let failure: ConnectFailure = "absent";
  const channel = await authenticate(createConnection(address), Math.min(timeoutMs, HANDSHAKE_MS), async (channel) => {
    const challenge = await channel.receive();
    if (challenge?.type !== "challenge" || challenge.protocol !== PROTOCOL) return false;
    const user = secret ? undefined : peerUser(channel.socket);
    if (!secret && user !== process.geteuid?.()) {
      if (user !== undefined) failure = "another user";
      return false;
    }
    const nonce = newNonce();
    channel.send({
      type: "response",
      protocol: PROTOCOL,
      nonce,
      proof: prove(secret, "client", challenge.nonce, nonce),
    });
    const reply = await channel.receive();
    if (reply?.type === "rejected") failure = "another secret";
    return reply?.type === "accepted" && matches(reply.proof, prove(secret, "listener", challenge.nonce, nonce));
  });
  return channel ?? failure;
}
