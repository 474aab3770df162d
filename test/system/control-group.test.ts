// A control group of 8 GiB, as files in a mount namespace of the test's own.
import { expect, test } from "bun:test";
import { launcherBehind, mustRun } from "../support/hosts.ts";
import { CLI, programPath, runJob } from "../support/jobs.ts";

const MIB = 2 ** 20;

/** What goes before a command to run it in a group that is full, and of whose usage `cached` MiB are page cache. */
function fullGroup(cached) {
  const [limit, cache] = [8192 * MIB, (cached / 2) * MIB];
  const script = `mount -t tmpfs none /sys/fs/cgroup; mkdir /sys/fs/cgroup/memory
    (cd /sys/fs/cgroup
    echo ${limit} | tee memory.max memory.current memory/memory.limit_in_bytes >memory/memory.usage_in_bytes
    printf "%s ${cache}\\n" {,total_}{,in}active_file | tee memory.stat >memory/memory.stat)
    exec "$@"`;
  return ["unshare", "--mount", "bash", "-ec", script, "-"];
}

const inFullGroup = (cached, ...args) => mustRun([...fullGroup(cached), process.execPath, CLI, ...args]);
const allocate = (cached) => inFullGroup(cached, "run", "-n", "1", programPath("host-limits"), "300");

test("a control group's page cache counts as available, for a job and for doctor", () => {
  expect(allocate(600)).toBe("1 1 allocated\n");
  const { checks } = JSON.parse(inFullGroup(600, "doctor", "--json", "--transport", "shm"));
  expect(checks.find(({ name }) => name === "memory").detail).toStartWith("the control group has 600 MiB available");
}, 60_000);

test("a control group that is really full is named", () => {
  expect(allocate(200)).toContain("could not allocate 300 MiB: the control group has only 72 MiB of memory available");
}, 60_000);

test("a sort for which one PE lacks the memory rejects on all, and changes nothing", async () => {
  // PE 2 has room for its part of 48 MiB beside the heap's margin, but a quarter of its 180 MiB holds no copy of that.
  const launcher = launcherBehind([[], [], fullGroup(180), []]);
  const { exitCode, stdout, stderr } = await runJob("sort-memory", { launcher, args: ["48", "2"] });
  expect({ exitCode, stdout }, stderr).toEqual({ exitCode: 0, stdout: "passed\n" });
}, 60_000);
