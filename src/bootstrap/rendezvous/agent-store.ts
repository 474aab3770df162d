// torchrun's agent keeps its own key-value store (c10d's TCPStore) on MASTER_PORT. Rank 0 then listens on a free port,
// and leaves its address in that store for the others.

import { connect, type Socket } from "node:net";
import { type Address, isAddress } from "./messages.ts";

const VALIDATE = 0;
const SET = 1;
const GET = 3;
const WAIT = 6;
/** A client's first request must carry 0x3c85f7ce, or the store drops it. */
const GREETING = [VALIDATE, 0xce, 0xf7, 0x85, 0x3c];
const KEY = "/phyllo/master";

function count(value: number): Buffer {
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64LE(BigInt(value));
  return bytes;
}

const text = (value: string) => Buffer.concat([count(Buffer.byteLength(value)), Buffer.from(value)]);

/** Sends `first`, waits until the key exists, and resolves to its value; or to undefined if there is no valid one. */
function read(store: Address, timeoutMs: number, first: (socket: Socket) => Buffer[]): Promise<Address | undefined> {
  const { promise, resolve } = Promise.withResolvers<Address | undefined>();
  const socket = connect(store, () => {
    socket.write(Buffer.concat([Buffer.from(GREETING), ...first(socket), Buffer.of(WAIT), count(1), text(KEY)]));
  });
  const timer = setTimeout(() => socket.destroy(), timeoutMs);
  // The reply is one byte for WAIT, and then GET's length and value.
  let reply = Buffer.alloc(0);
  socket.on("data", (chunk: Buffer) => {
    if (reply.length === 0) socket.write(Buffer.concat([Buffer.of(GET), text(KEY)]));
    reply = Buffer.concat([reply, chunk]);
    if (reply.length < 9 || reply.length < 9 + Math.min(reply.readUInt32LE(1), 1024)) return;
    const [host, port] = reply.subarray(9).toString().split(" ");
    const address = { host, port: Number(port) };
    resolve(isAddress(address) && address.port > 0 ? address : undefined);
    socket.destroy();
  });
  socket.on("error", () => socket.destroy());
  socket.on("close", () => {
    clearTimeout(timer);
    resolve(undefined);
  });
  return promise;
}

/** Without a host, publishes the address from which this host reaches the store. Resolves to whether it worked. */
export async function publishMaster(store: Address, host: string | undefined, port: number, timeoutMs: number) {
  const set = (socket: Socket) => [Buffer.of(SET), text(KEY), text(`${host ?? socket.localAddress} ${port}`)];
  return (await read(store, timeoutMs, set))?.port === port;
}

/** The address last published, which may be that of an earlier attempt. */
export function findMaster(store: Address, timeoutMs: number): Promise<Address | undefined> {
  return read(store, timeoutMs, () => []);
}
