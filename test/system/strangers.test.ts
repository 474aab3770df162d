// Clients that speak libfabric, but belong to no job.
import { describe, expect, test } from "bun:test";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { mustRun } from "../support/hosts.ts";
import { disturbJob, expectUnharmed } from "../support/strangers.ts";
import { CACHE, scratchFolder } from "./support/common.ts";

const client = `${scratchFolder()}/stray-client`;
mustRun(["cc", "-Wall", "-Werror", `${import.meta.dir}/support/stray-client.c`, "-o", client, "-lfabric"]);

// The client needs the variables that Phyllo would set: with another eager limit it could not even connect.
const VERSION_1 = { FI_OFI_RXM_EAGER_LIMIT: "65576" };
const VERSION_2 = { LD_LIBRARY_PATH: `${CACHE}/libfabric2/lib` };

async function call(port, action, bytes, env) {
  const child = Bun.spawn([client, `${port}`, action, `${bytes}`], { env: { ...process.env, ...env } });
  expect(await child.exited).toBe(0);
}

/** Sends through a relay that ends the connection halfway through the first frame. */
async function callAndVanish(port, env) {
  const relay = createServer((from) => {
    const to = connect(port, "127.0.0.1");
    let left = 30_000;
    for (const socket of [from, to]) socket.on("error", () => {});
    to.pipe(from);
    from.on("data", (bytes) => {
      if (left > 0) to[bytes.length < left ? "write" : "end"](bytes.subarray(0, left));
      left -= bytes.length;
    });
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  await call(relay.address().port, "send", 60_000, env).finally(() => relay.close());
}

describe.each([
  ["1.17", {}, VERSION_1],
  ["2", VERSION_2, VERSION_2],
])("on libfabric %s, a job is unharmed by a stranger's", (_, env, clientEnv) => {
  test.each([
    ["send", 0],
    ["send", 1000],
    ["send", 60_000],
    ["send", 100_000],
    ["send", 4 << 20],
    ["send-data", 100],
    ["write", 100],
    ["write-data", 0],
    ["write-data", 100],
    ["read", 100],
    ["atomic", 4],
  ])("%s of %d bytes", (action, bytes) => expectUnharmed((port) => call(port, action, bytes, clientEnv), env), 90_000);
});

test("on libfabric 1.17, a job is unharmed by a stranger that vanishes within a frame", async () => {
  await expectUnharmed((port) => callAndVanish(port, VERSION_1));
}, 90_000);

test("on libfabric 2, a sender that vanishes within a frame is an error and no crash", async () => {
  const sendAsPhyllo = (port) => callAndVanish(port, { ...VERSION_2, FI_OFI_RXM_SAR_LIMIT: "0" });
  const { exitCode, stderr } = await disturbJob(sendAsPhyllo, VERSION_2);
  expect(stderr).toContain("PE 0 lost a connection while it received");
  expect(exitCode).toBe(1);
}, 90_000);
