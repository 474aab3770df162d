// A scheduler in miniature, for hosts.ts: starts each PE behind its own prefix, and serves PMI-1 to them.
import { LineSocket } from "../../src/bootstrap/line-socket.ts";
import { pmiServer } from "./pmi-server.ts";

const [plan, ...command] = process.argv.slice(2);
const { prefixes, passive }: { prefixes: string[][]; passive: boolean } = JSON.parse(plan);
let status = 0;

function fail(code: number): void {
  status ||= code;
  if (!passive) stop();
}

function stop(): void {
  for (const child of children) child.kill("SIGKILL");
}

const sockets: LineSocket[] = [];
const serve = pmiServer(prefixes.length, (pe, line) => sockets[pe].send(line), fail);
const children = prefixes.map((prefix, pe) => {
  const child = Bun.spawn(["setpriv", "--pdeathsig", "KILL", ...prefix, ...command], {
    env: { ...process.env, PMI_FD: "3", PMI_RANK: String(pe), PMI_SIZE: String(prefixes.length) },
    stdio: [pe === 0 ? "inherit" : "ignore", "inherit", "inherit", "socket-fd"],
  });
  sockets[pe] = new LineSocket(
    child.stdio[3] as number,
    (line) => serve(pe, line),
    () => {},
  );
  return child;
});
process.on("SIGTERM", stop);
await Promise.all(children.map(async (child) => (await child.exited) === 0 || fail(await child.exited)));
process.exit(status);
