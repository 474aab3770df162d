// These need root, to be two users.
import { describe, expect, test } from "bun:test";
import { programPath } from "../support/jobs.ts";
import { startBun } from "../support/processes.ts";

describe.concurrent.each(["127.0.0.1", "::1"])("at %s", (address) => {
  function job(variables = {}) {
    using probe = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data() {} } });
    const env = {
      WORLD_SIZE: "2",
      MASTER_ADDR: address,
      MASTER_PORT: `${probe.port}`,
      PHYLLO_JOB_ID: "a",
      ...variables,
    };
    return async (rank, args, more = {}) => {
      const running = startBun([programPath("rendezvous-user"), ...args], {
        env: { ...env, RANK: `${rank}`, ...more },
      });
      await running.ended;
      return running.stdout + running.stderr;
    };
  }

  test("another user's rank is told whose the port is, and cannot join even if it tries", async () => {
    const start = job();
    const master = start(0, ["0"]);
    expect(await start(1, ["65534"])).toContain("belongs to another user");
    expect(await start(1, ["65534", "trusting"], { PHYLLO_TIMEOUT: "5s" })).toStartWith("rank 0 did not come");
    expect(await Promise.all([master, start(1, ["0"])])).toEqual(["0,0\n", "0,0\n"]);
  });

  test("two users who share a secret meet", async () => {
    const start = job({ PHYLLO_SECRET: "open sesame" });
    expect(await Promise.all([start(0, ["0"]), start(1, ["65534"])])).toEqual(["0,65534\n", "0,65534\n"]);
  });
});
