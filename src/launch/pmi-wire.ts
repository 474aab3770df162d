/** One line of PMI-1, such as `cmd=get kvsname=job key=card`. Values hold no space and no "=". */
export type PmiMessage = Record<string, string | undefined>;

/** Servers read a line into a buffer of this size. */
export const LINE_MAX = 1024;

export function formatMessage(fields: Record<string, string | number>): string {
  const words = Object.entries(fields).map(([name, value]) => `${name}=${value}`);
  return `${words.join(" ")}\n`;
}

/** Returns a function that takes a socket's chunks and calls `receive` with each whole message. */
function messageReader(receive: (message: PmiMessage) => void): (chunk: Buffer) => void {
  let partial = "";
  return (chunk) => {
    const lines = (partial + chunk.toString("latin1")).split("\n");
    partial = lines.pop() ?? "";
    for (const line of lines) receive(Object.fromEntries(line.split(" ").map((word) => word.split("=", 2))));
  };
}

export const encodeValue = (data: Uint8Array | string): string => Buffer.from(data).toString("base64url");
export const decodeValue = (value: string): Buffer => Buffer.from(value, "base64url");

/** Reads and writes the socket `fd`, which it then owns. */
export function openSocket(fd: number, receive: (message: PmiMessage) => void, close: () => void): Promise<Bun.Socket> {
  const read = messageReader(receive);
  const options: Bun.FdSocketOptions = { fd, socket: { data: (_, chunk) => read(chunk), close, error: close } };
  return Bun.connect(options as never);
}
