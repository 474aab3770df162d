// Prints "ready PID", and then treats signals and descriptors as its first argument says.
import { readFileSync, writeFileSync, writeSync } from "node:fs";
import { constants } from "node:os";
import { FIXED_RANK } from "../../src/bootstrap/parent.ts";
import { init } from "../../src/index.ts";

const { does, signal = "SIGTERM", byNumber, section, options, elastic } = JSON.parse(process.argv[2]);
const say = (line) => writeSync(1, `${line}\n`);
if (does === "start") say(`started as ${process.argv0.startsWith("phyllo-") ? "a PE" : "the launcher"}`);
if (does === "exit 255") process.exit(255);
// Before init, which in two ways of starting is in the launcher too.
if (does === "count") process.on(signal, () => say("signal"));

if (does === "plain init first") await (await init()).shutdown();
const config = section && (does !== "disagree" || FIXED_RANK.pe === 0) ? { elastic: section } : {};
const hvd = elastic ? await (await import("../../src/horovod/index.ts")).init(config, options) : undefined;
const world = hvd?.team ?? (await init(options));
const { pe } = world;

let stop = 0;
const child = does === "have a child" && Bun.spawn(["sleep", "30"]);
const handlers = {
  // Stops at one step with the others, and saves.
  save: () => (stop = 1),
  "save on PE 0": pe === 0 ? () => (stop = 1) : undefined,
  "save on PE 1": pe === 1 ? () => (stop = 1) : undefined,
  // PE 1 takes longer than a lost peer is survived.
  async "save and exit"() {
    await Bun.sleep(pe * 1300);
    say("saved");
    process.exit(0);
  },
  async "save and raise"() {
    process.removeAllListeners(signal);
    await Bun.sleep(pe * 1300);
    say("saved");
    process.kill(process.pid, byNumber ? constants.signals[signal] : signal);
  },
  "save at exit"() {
    process.on("exit", () => {
      Bun.sleepSync(pe * 1300);
      say("saved");
    });
    setTimeout(() => process.exit(143));
  },
  "exit on PE 0": pe === 0 ? () => process.exit(0) : undefined,
  "fail on PE 1": () => pe === 1 && process.exit(3),
  async "print and save"() {
    for (let i = 0; i < 10; i++, await Bun.sleep(100)) console.log("saving");
    stop = 1;
  },
};
if (handlers[does]) process.on(signal, handlers[does]);

function read(path) {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    return error.code;
  }
}

async function work() {
  await world.barrier();
  if (does === "start" || does === "disagree") return;
  if (does === "write") return ["stdout", "stderr"].forEach((name) => void writeFileSync(`/dev/${name}`, `${name}\n`));
  if (does === "read") return say(`${pe}: ${process.argv.slice(3).map(read)}`);
  process.on("SIGUSR2", () => (stop = 1));
  say(`ready ${process.pid}`);
  while (!(await world.allreduce(stop, "max"))) await Bun.sleep(20);
}

await (hvd ? hvd.elastic({}, work) : work());
if (child) say(`child ${child.signalCode ?? "runs"}`);
if (child) child.kill();
if (stop && does.startsWith("save") && pe === 0) {
  // For longer than a failed job's PEs get.
  await Bun.sleep(800);
  say("saved");
}
