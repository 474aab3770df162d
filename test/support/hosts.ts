// Hosts of a test's own: network namespaces on a switch that leads nowhere else. PEs on different ones cannot map
// each other's memory, so they use libfabric. Needs root, so it is for test/system.
import { afterAll } from "bun:test";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { type DescribeOptions, describeSuite } from "../../src/testing/index.ts";
import { suitePath } from "./jobs.ts";

/** Runs a command to its end, and gives its output or throws. */
export function mustRun(command: string[], stdin?: string): string {
  const result = Bun.spawnSync(command, {
    stdin: stdin === undefined ? "ignore" : Buffer.from(stdin),
    timeout: 120_000,
  });
  if (!result.success) throw new Error(`${command.join(" ")} failed:\n${result.stdout}${result.stderr}`);
  return result.stdout.toString();
}

/** For the `launcher` option of `runJob`: starts PE n with `prefixes[n]` before its command. */
export function launcherBehind(prefixes: string[][], passive = false): string[] {
  return [process.execPath, resolve(import.meta.dir, "place-pes.ts"), JSON.stringify({ prefixes, passive })];
}

/** A namespace has no name, and lasts only while its holder's input is open, so even a killed test leaves none. */
async function openNamespace() {
  const holder = Bun.spawn(["unshare", "--net", "sh", "-c", "echo; exec cat"], { stdin: "pipe", stderr: "inherit" });
  const { done } = await holder.stdout.getReader().read();
  if (done) throw new Error("could not make a network namespace: this test needs root");
  return holder;
}

const enter = (holder: Bun.Subprocess) => ["nsenter", `--net=/proc/${holder.pid}/ns/net`, "--"];
const ip = (holder: Bun.Subprocess, ...lines: string[]) =>
  mustRun([...enter(holder), "ip", "-batch", "-"], lines.join("\n"));

export class Hosts {
  /** Each host has `lo` and `eth0`. Call it at the top of a test file; they go when the file ends. */
  static async create(count: number): Promise<Hosts> {
    const [hub, ...holders] = await Promise.all(Array.from({ length: count + 1 }, openNamespace));
    const hosts = new Hosts(hub, holders);
    afterAll(() => hosts.close());
    ip(hub, "link add switch type bridge", "link set switch up");
    for (const [host, holder] of holders.entries()) {
      ip(
        hub,
        `link add port${host} type veth peer name eth0 netns ${holder.pid}`,
        `link set port${host} master switch up`,
      );
      // Without the limit on segments, a veth passes 64 KiB as one packet.
      ip(holder, "link set lo up", `address add ${hosts.address(host)}/24 dev eth0`, "link set eth0 gso_max_segs 8 up");
    }
    return hosts;
  }

  private constructor(
    private readonly hub: Bun.Subprocess,
    private readonly holders: Bun.Subprocess[],
  ) {}

  address(host: number): string {
    return `10.77.0.${host + 1}`;
  }

  /** What goes before a command to run it on a host. The command keeps the process id. */
  prefix(host: number): string[] {
    return enter(this.holders[host]);
  }

  /**
   * For the `launcher` option of `runJob`: PE n runs on host `placement[n]`, by default two on each host in turn.
   * A `passive` launcher never ends a PE, so each must notice a failure itself.
   */
  launcher(placement = this.holders.flatMap((_, host) => [host, host]), { passive = false } = {}): string[] {
    return launcherBehind(
      placement.map((host) => this.prefix(host)),
      passive,
    );
  }

  /** Registers the cases of a suite of test/spmd as one job, with mapped memory within a host and TCP between. */
  runSuite(name: string, { placement, ...options }: DescribeOptions & { placement?: number[] } = {}): void {
    describeSuite(suitePath(name), { name: `${name} across hosts`, ...options, launcher: this.launcher(placement) });
  }

  /** Unplugs a host at the switch. It sees no change: its packets just vanish. */
  cut(host: number): void {
    ip(this.hub, `link set port${host} nomaster`);
  }

  mend(host: number): void {
    ip(this.hub, `link set port${host} master switch`);
  }

  /** Drops the packets that reach a host and match an nftables expression, such as `ip saddr ADDRESS`. */
  drop(host: number, match: string): { dropped(): number; stop(): void } {
    const nft = (script: string) => mustRun([...this.prefix(host), "nft", "-f", "-"], script);
    nft(
      `table inet faults {\nchain input {\ntype filter hook input priority 0\niifname eth0 ${match} counter drop\n}\n}`,
    );
    return {
      dropped: () => Number(nft("list table inet faults").match(/packets (\d+)/)?.[1]),
      stop: () => void nft("delete table inet faults"),
    };
  }

  /** Bytes that have come in on one of a host's interfaces. */
  received(host: number, device = "eth0"): number {
    const table = readFileSync(`/proc/${this.holders[host].pid}/net/dev`, "utf8");
    return Number(table.match(new RegExp(`${device}: *(\\d+)`))?.[1]);
  }

  async close(): Promise<void> {
    const holders = [this.hub, ...this.holders];
    for (const holder of holders) holder.kill();
    await Promise.all(holders.map((holder) => holder.exited));
  }
}
