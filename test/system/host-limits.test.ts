import { expect, test } from "bun:test";
import { CLI, CONFIGS, configs, programPath } from "../support/jobs.ts";

/** Runs `phyllo` with these flags of `ulimit`. */
async function under(limits, ...args) {
  const command = ["bash", "-c", `ulimit ${limits}; exec "$@"`, "-", process.execPath, CLI, ...args.map(String)];
  const child = Bun.spawn(command, { stderr: "pipe", timeout: 60_000 });
  const [exitCode, stdout, stderr] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
  return { exitCode, stdout, stderr };
}

function run(limits, pes, mebibytes, settings = {}) {
  const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value]);
  return under(limits, "run", "-n", pes, ...flags, programPath("host-limits"), mebibytes);
}

for (const config of configs()) {
  test.concurrent(`a job starts under a login node's limits on ${config}`, async () => {
    const result = await run("-v 64000000 -f 10000000", 4, 1, CONFIGS[config]);
    expect(result).toEqual({ exitCode: 0, stdout: "4 4 allocated\n", stderr: "" });
  });
}

test.concurrent.each([
  ["-f 102400", 100, /^2 2 .*allocate 100 MiB: its heap can grow only to 64 MiB.* size is 100 MiB.*`ulimit -f`/],
  ["-v 8388608", 2048, /^2 2 .*allocate 2 GiB: its heap can grow only to .* space is 8 GiB.*`ulimit -v`/],
])("an allocation past `ulimit %s` names that limit", async (limit, mebibytes, message) => {
  const { exitCode, stdout, stderr } = await run(limit, 2, mebibytes);
  expect(stdout, stderr).toMatch(message);
  expect(exitCode).toBe(0);
});

test.concurrent("a limit on file size that leaves no room for a heap is named", async () => {
  const { exitCode, stderr } = await run("-f 1024", 2, 1);
  expect(stderr).toMatch(/needs 36 MiB .* the limit on file size is 1 MiB. Raise it with `ulimit -f`/);
  expect(exitCode).toBe(1);
});

test.concurrent("doctor names a limit that binds", async () => {
  const { stdout } = await under("-f 102400", "doctor", "--json", "--transport", "shm", "-n", 2);
  const { healthy, checks } = JSON.parse(stdout);
  expect(checks.find(({ name }) => name === "heap")).toMatchObject({
    status: "warning",
    detail: "can grow to 64 MiB on each of 2 PEs",
    fix: expect.stringContaining("ulimit -f"),
  });
  expect(healthy).toBe(true);
});

test("if the launcher runs out of descriptors, the PEs that it did start pass no barrier without the rest", async () => {
  const { exitCode, stdout, stderr } = await under("-n 26", "run", "-n", 16, programPath("launch-barrier"));
  expect(stderr).toMatch(/^phyllo: could not start PE [1-9]: .*Raise `ulimit -n`.\n$/);
  expect({ exitCode, stdout }).toEqual({ exitCode: 1, stdout: "" });
});
