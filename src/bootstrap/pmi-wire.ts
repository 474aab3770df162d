import { LineSplitter } from "./lines.ts";

/** One line of PMI-1, such as `cmd=get kvsname=job key=card`. Values hold no space and no "=". */
export type PmiMessage = Record<string, string | undefined>;

export type PmiFields = Record<string, string | number>;

/** Servers read a line into a buffer of this size. */
export const LINE_MAX = 1024;

export function formatMessage(fields: PmiFields): string {
  const words = Object.entries(fields).map(([name, value]) => `${name}=${value}`);
  return `${words.join(" ")}\n`;
}

const parseMessage = (line: string): PmiMessage =>
  Object.fromEntries(line.split(" ").map((word) => word.split("=", 2)));

export const encodeValue = (data: Uint8Array | string): string => Buffer.from(data).toString("base64url");
export const decodeValue = (value: string): Buffer => Buffer.from(value, "base64url");

/** Reads and writes the socket `fd`, which it then owns. */
export function openSocket(fd: number, receive: (message: PmiMessage) => void, close: () => void): Promise<Bun.Socket> {
  const lines = new LineSplitter();
  const data = (_: unknown, chunk: Buffer): void => {
    for (const line of lines.take(chunk.toString("latin1"))) receive(parseMessage(line));
  };
  const options: Bun.FdSocketOptions = { fd, socket: { data, close, error: close } };
  return Bun.connect(options as never);
}
