// A one-node Slurm with its own key, state and network, apart from any that the machine runs.
import { afterAll } from "bun:test";
import { randomBytes } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import type { Hosts } from "../../support/hosts.ts";

/** Starts it on host 0, and resolves to what goes before its commands. Call it at the top of a test file. */
export async function startSlurm(hosts: Hosts, folder: string): Promise<string[]> {
  writeFileSync(`${folder}/munge.key`, randomBytes(128), { mode: 0o600 });
  writeFileSync(
    `${folder}/slurm.conf`,
    `ClusterName=test
SlurmctldHost=${hostname().split(".")[0]}(${hosts.address(0)})
AuthType=auth/munge
AuthInfo=socket=${folder}/munge.socket
StateSaveLocation=${folder}/state
SlurmdSpoolDir=${folder}/spool
SlurmctldPidFile=${folder}/slurmctld.pid
SlurmdPidFile=${folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=node NodeHostname=${hostname().split(".")[0]} NodeAddr=${hosts.address(0)} CPUs=16
PartitionName=all Nodes=node Default=YES
`,
  );
  const prefix = [...hosts.prefix(0), "env", `SLURM_CONF=${folder}/slurm.conf`];
  const daemons: Bun.Subprocess[] = [];
  afterAll(async () => {
    for (const daemon of daemons.reverse()) {
      daemon.kill();
      await daemon.exited;
    }
  }, 30_000);
  const start = (name: string, ...args: string[]) => {
    const command = ["setpriv", "--pdeathsig", "TERM", ...prefix, `/usr/sbin/${name}`, ...args];
    daemons.push(Bun.spawn(command, { stdout: "ignore", stderr: Bun.file(`${folder}/${name}.log`) }));
  };
  const until = async (ready: () => boolean) => {
    for (const deadline = performance.now() + 60_000; !ready(); await Bun.sleep(100)) {
      if (performance.now() < deadline && daemons.every((daemon) => daemon.exitCode === null)) continue;
      const logs = ["munged", "slurmctld", "slurmd"]
        .map((name) => `${folder}/${name}.log`)
        .filter((log) => existsSync(log));
      throw new Error(`Slurm did not start:\n${logs.map((log) => readFileSync(log, "utf8")).join("\n")}`);
    }
  };

  const files = ["socket=munge.socket", "key-file=munge.key", "pid-file=munge.pid", "seed-file=munge.seed"];
  start("munged", "--foreground", "--force", ...files.map((file) => `--${file.replace("=", `=${folder}/`)}`));
  await until(() => existsSync(`${folder}/munge.socket`));
  start("slurmctld", "-D");
  start("slurmd", "-D", "-N", "node");
  await until(() => Bun.spawnSync([...prefix, "sinfo", "--noheader", "--format=%t"]).stdout.toString() === "idle\n");
  return prefix;
}
