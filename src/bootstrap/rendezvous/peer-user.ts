// Who owns the other end of a loopback connection, from Linux's tables of sockets.

import { existsSync, readFileSync } from "node:fs";
import { isIPv4, type Socket } from "node:net";
import { endianness } from "node:os";

/** The kernel may leave a line out if a table changes while it is read. */
const READS = 3;
const ESTABLISHED = "01";

/** An address as /proc/net/tcp and tcp6 may spell it: words of 32 bits in the host's byte order, and the port. */
function spellings(address = "", port = 0): string[] {
  const ip = address.replace(/^::ffff:/, "");
  const v4 = isIPv4(ip) ? ip.split(".").map(Number) : undefined;
  const zeros = Array<number>(10).fill(0);
  const forms = v4 ? [v4, [...zeros, 255, 255, ...v4]] : ip === "::1" ? [[...zeros, 0, 0, 0, 0, 0, 1]] : [];
  return forms.map((form) => {
    const bytes = endianness() === "LE" ? Buffer.from(form).swap32() : Buffer.from(form);
    return `${bytes.toString("hex")}:${port.toString(16).padStart(4, "0")}`.toUpperCase();
  });
}

/** The id of the peer's user, or undefined if the peer has hung up. */
export function peerUser(socket: Socket): number | undefined {
  const ours = spellings(socket.localAddress, socket.localPort);
  const theirs = spellings(socket.remoteAddress, socket.remotePort);
  // A host without IPv6 has no second table.
  const tables = ["/proc/net/tcp", ...["/proc/net/tcp6"].filter((path) => existsSync(path))];
  for (let read = 0; read < READS; read++) {
    for (const table of tables) {
      for (const line of readFileSync(table, "latin1").split("\n")) {
        const [, local, remote, state, , , , uid] = line.trim().split(/\s+/);
        if (state === ESTABLISHED && theirs.includes(local) && ours.includes(remote)) return Number(uid);
      }
    }
  }
}
