// Real verbs, on Soft-RoCE in an emulated guest that has no network but its own dummy link.
import { beforeAll, expect, test } from "bun:test";
import { chmodSync, cpSync, writeFileSync } from "node:fs";
import { mustRun } from "../support/hosts.ts";
import { CLI, programPath, suitePath } from "../support/jobs.ts";
import { CACHE, expectSuitesPassed, scratchFolder, TOUR } from "./support/common.ts";

const folder = scratchFolder();
const guest = `${CACHE}/guest`;
const COUNTERS = "/sys/class/infiniband/rxe0/ports/1/hw_counters";

// With an interface and no provider named, the RDMA device must win over TCP.
const JOB = `
export PHYLLO_TRANSPORT=fabric PHYLLO_INTERFACE=dummy0 PHYLLO_HEARTBEAT_TIMEOUT=5min
bun() { '${process.execPath}' "$@"; }
echo '@ limited'
(ulimit -l 1024; setpriv --bounding-set -ipc_lock '${process.execPath}' '${programPath("fabric")}' describe || true)
ulimit -l unlimited
echo '@ choice'
bun '${programPath("fabric")}' describe
echo '@ suites'
${TOUR.map((suite) => `bun '${CLI}' run -n 2 '${suitePath(suite)}'`).join("\n")}
echo '@ pinned'
setpriv --bounding-set -ipc_lock '${process.execPath}' '${CLI}' run -n 2 '${suitePath("locked-memory")}'
echo '@ second'
export LD_LIBRARY_PATH='${CACHE}/libfabric2/lib'
PHYLLO_PROVIDER=verbs bun '${CLI}' run -n 2 '${suitePath("fabric")}'
echo '@ counters'
grep . ${COUNTERS}/*
grep '^Tcp: [0-9]' /proc/net/snmp
`;

/** What the guest printed after each line that begins with @. */
let sections: Record<string, string>;

beforeAll(async () => {
  cpSync(`${guest}/initramfs`, `${folder}/root`, { recursive: true });
  cpSync(`${import.meta.dir}/support/guest-init.sh`, `${folder}/root/init`);
  chmodSync(`${folder}/root/init`, 0o755);
  writeFileSync(`${folder}/root/job`, JOB);
  mustRun(["sh", "-c", 'cd "$0/root" && find . | bin/busybox cpio -o -H newc >../initramfs', folder]);
  const libraries = ["usr/lib", "lib"].map((path) => `${guest}/root/${path}/x86_64-linux-gnu`);
  const qemu = Bun.spawn(
    [
      ["setpriv", "--pdeathsig", "KILL", `${guest}/root/usr/bin/qemu-system-x86_64`],
      ["-L", `${guest}/root/usr/share/qemu`, "-L", `${guest}/root/usr/share/seabios`],
      "-accel tcg -cpu max -smp 2 -m 3G -nodefaults -nic none -display none -serial stdio -no-reboot".split(" "),
      ["-kernel", `${guest}/vmlinuz`, "-initrd", `${folder}/initramfs`],
      ["-append", "console=ttyS0 quiet panic=-1 mitigations=off"],
      ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"],
    ].flat(),
    {
      env: { LD_LIBRARY_PATH: libraries.join(":"), QEMU_MODULE_DIR: `${libraries[0]}/qemu`, PATH: process.env.PATH },
      stderr: "pipe",
      timeout: 600_000,
    },
  );
  const output = (await Promise.all([qemu.stdout.text(), qemu.stderr.text()])).join("").replaceAll("\r", "");
  if (!output.includes("guest: status 0")) throw new Error(`the guest failed:\n${output}`);
  sections = Object.fromEntries(output.split(/^@ /m).map((section) => section.split(/\n(.*)/s)));
}, 610_000);

test("an RDMA provider is preferred", () => {
  expect(JSON.parse(sections.choice)).toMatchObject({ name: "fabric", provider: "verbs;ofi_rxm" });
});

test("regions, atomics, messages, arrays and collectives work over verbs", () => {
  expectSuitesPassed(sections.suites, TOUR.length);
});

test("libfabric 2 works over verbs too", () => {
  expectSuitesPassed(sections.second, 1);
});

test("the device's counters show the traffic, and TCP carried none", () => {
  const counter = (name: string) => Number(sections.counters.match(new RegExp(`/${name}:(\\d+)`))?.[1]);
  // The transfers alone are over 20 MB, and a packet holds at most 4 KiB.
  expect(counter("sent_pkts")).toBeGreaterThan(5000);
  expect(counter("rcvd_pkts")).toBeGreaterThan(5000);
  expect(counter("rdma_sends")).toBeGreaterThan(500);
  const segmentsIn = sections.counters.match(/^Tcp: .*/m)?.[0].split(" ")[10];
  expect(segmentsIn).toBe("0");
});

test("large collectives work when no more memory can be locked", () => {
  expectSuitesPassed(sections.pinned, 1);
});

test("too little locked memory gives an error that names the limit", () => {
  expect(sections.limited).toMatch(/locked-memory limit \(RLIMIT_MEMLOCK\) is 1 MiB.*ulimit -l/);
});
