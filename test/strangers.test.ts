import { expect, test } from "bun:test";
import { runJob } from "./support/jobs.ts";
import { expectUnharmed } from "./support/strangers.ts";

test.concurrent("a job drops the frames of a second job that calls its port", () =>
  expectUnharmed(async (port) => {
    const { stdout, stderr } = await runJob("misdirected", { config: "tcp", args: [`${port}`] });
    expect(stdout, stderr).toBe("sent\n");
  }));

test.concurrent("a job ignores clients that do not speak libfabric", () =>
  expectUnharmed(async (port) => {
    for (const bytes of ["", "x", "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", Buffer.alloc(100_000, 3)]) {
      const socket = await Bun.connect({ hostname: "127.0.0.1", port, socket: { data() {} } });
      socket.write(bytes);
      await Bun.sleep(100);
      socket.end();
    }
  }));
