import { existsSync, readFileSync } from "node:fs";
import { availableParallelism, cpus, release } from "node:os";
import { engines, version } from "../../package.json";
import { formatBytes } from "../base/format.ts";
import { PACKAGE_ROOT } from "../base/package.ts";
import { type Environment, resolveSettings, type Settings, unknownVariables } from "../base/settings.ts";
import { detectLauncher } from "../bootstrap/detect.ts";
import { runJob } from "../testing/job.ts";

/** One line of the report. A problem stops jobs here; a warning stops only some. */
export interface Check {
  name: string;
  status: "ok" | "warning" | "problem";
  detail: string;
  /** On each warning and problem. */
  fix?: string;
  /** The same facts as `detail`, for programs. */
  data?: object;
}

const ok = (name: string, detail: string, data?: object): Check => ({ name, status: "ok", detail, data });
const fault = (check: Check, status: Check["status"], fix: string): Check => ({ ...check, status, fix });
const messageOf = (error: unknown): string => (error as Error).message;

const SELF_TEST_MS = 30_000;
/** The launcher holds two pipes, a socket and a pidfd for each PE. */
const DESCRIPTORS_A_PE = 4;

function versions(): Check {
  const data = { phyllo: version, bun: Bun.version, linux: release(), arch: process.arch };
  const check = ok("versions", `Phyllo ${version}, Bun ${data.bun}, Linux ${data.linux} on ${data.arch}`, data);
  if (Bun.semver.satisfies(Bun.version, engines.bun)) return check;
  return fault(check, "problem", `Phyllo needs Bun ${engines.bun}. Run \`bun upgrade\`.`);
}

/** Bun parses a bundle whose bytecode is another version's, which is slower and no less right. */
function bundle(): Check[] {
  if (!PACKAGE_ROOT.includes("/node_modules/")) return [];
  const stamp = `${PACKAGE_ROOT}/dist/bun-version`;
  const madeBy = existsSync(stamp) ? readFileSync(stamp, "utf8") : null;
  const check = ok("bytecode", madeBy ? `made by Bun ${madeBy}` : "none", { madeBy });
  const fix = `Jobs will start sooner after: bun ${Bun.$.escape(`${PACKAGE_ROOT}/scripts/bundle.ts`)}`;
  return [madeBy === Bun.version ? check : fault(check, "warning", fix)];
}

function cores({ pes }: Settings): Check {
  const data = { usable: availableParallelism(), total: cpus().length };
  const check = ok("cores", `${data.usable} usable of ${data.total}`, data);
  if (pes <= data.usable) return check;
  return fault(check, "warning", `${pes} PEs would take turns on them. For speed, use -n ${data.usable} or fewer.`);
}

/** A soft limit of this process, or null for none. */
function limit(name: string): number | null {
  const value = new RegExp(`^Max ${name} +(\\d+)`, "m").exec(readFileSync("/proc/self/limits", "utf8"));
  return value && Number(value[1]);
}

/** A limit on address space or file size matters only if it keeps the heaps from memory that the host has. */
function heap(native: Native, { pes, transport, heapSize = 0 }: Settings, available: number): Check {
  let capacity: ReturnType<Native["heapCapacity"]>;
  try {
    capacity = native.heapCapacity(pes, transport !== "fabric");
  } catch (error) {
    return fault(ok("heap", "does not fit"), "problem", messageOf(error));
  }
  const { bytes, limit } = capacity;
  if (!limit) return ok("heap", "can grow as far as memory allows", { bytes });
  const check = ok("heap", `can grow to ${formatBytes(bytes)} on each of ${pes} PEs`, { bytes });
  return bytes < Math.max(heapSize, available / pes) ? fault(check, "warning", limit) : check;
}

function limits(native: Native, settings: Settings, rdma: boolean): Check[] {
  const { pes, heapSize = 0 } = settings;
  const { bytes, source } = native.availableMemory();
  const memory = ok("memory", `${source} has ${formatBytes(bytes)} available for all PEs on this host`, { bytes });
  const sized = (name: string, bytes: number | null): Check =>
    ok(name, bytes === null ? "unlimited" : formatBytes(bytes), { bytes });
  const [locked, files] = ["locked memory", "open files"].map(limit);
  const checks: [Check, boolean, string][] = [
    [memory, pes * heapSize > bytes, `${pes} such heaps would not fit. Lower --heap-size, or use more hosts.`],
    [
      sized("locked memory", locked),
      rdma && locked !== null,
      "RDMA pins each heap, so this limits its size. Run `ulimit -l unlimited`, or raise memlock in limits.conf.",
    ],
    [
      ok("open files", `${files ?? "unlimited"}`, { count: files }),
      files !== null && files < 256 + DESCRIPTORS_A_PE * pes,
      `That is few for ${pes} PEs. Raise it with \`ulimit -n\`.`,
    ],
  ];
  return [
    ...checks.map(([check, tight, fix]) => (tight ? fault(check, "warning", fix) : check)),
    ...["address space", "file size"].map((name) => sized(name, limit(name))),
    heap(native, settings, bytes),
  ];
}

function launcher(): Check {
  const found = detectLauncher();
  const check = ok("launcher", found?.name ?? "none; `phyllo run` starts PEs on this host", {
    name: found?.name ?? null,
  });
  return found?.advice ? fault(check, "problem", found.advice) : check;
}

type Native = typeof import("../native/index.ts").native;

function libfabric(native: Native, settings: Settings): { check: Check; usable: boolean; rdma: boolean } {
  const { transport, provider, domain, interface: network } = settings;
  const status = transport === "fabric" || provider || domain || network ? "problem" : "warning";
  let survey: ReturnType<Native["fabricSurvey"]>;
  try {
    survey = native.fabricSurvey({ provider, domain, interface: network });
  } catch (error) {
    const fix = "Only jobs that span hosts need it. On Debian or Ubuntu: apt-get install libfabric1";
    return { check: fault(ok("libfabric", messageOf(error)), status, fix), usable: false, rdma: false };
  }
  const describe = ({ provider, domain, address, interface: name }: (typeof survey.offers)[number]): string =>
    `  provider ${provider}, domain ${domain}${address ? `, at ${address} on ${name}` : ""}`;
  const { choice, offers } = survey;
  const lines = [`version ${survey.version}; each of these offers RMA, atomics and sends`, ...offers.map(describe)];
  lines.push(choice ? `between hosts, a job would use ${choice.provider} on ${choice.domain}` : `${survey.problem}`);
  const check = ok("libfabric", lines.join("\n"), survey);
  const fix = "Choose one of those listed with --provider, --domain or --interface.";
  const rdma = choice !== undefined && !/^(tcp|shm)\b/.test(choice.provider);
  return { check: choice ? check : fault(check, status, fix), usable: Boolean(choice) || status === "warning", rdma };
}

const SELF_TEST_FIXES = {
  heap: "Give a --heap-size that the host has room for, or use neither that nor --heap-mode.",
  limit: "Raise the limit that it names.",
  shm: "PEs must be able to open each other's files under /proc. If a sandbox forbids that, use --transport fabric.",
  fabric: "Try another --provider, or set FI_LOG_LEVEL=warn to see libfabric's own reasons.",
};

async function selfTest(transport: "shm" | "fabric", env: Environment): Promise<Check> {
  const name = `self-test (${transport})`;
  const unwanted = { PHYLLO_TRACE: undefined, PHYLLO_STATS: undefined, PHYLLO_TAG_OUTPUT: undefined };
  const unused = { PHYLLO_PROVIDER: undefined, PHYLLO_DOMAIN: undefined, PHYLLO_INTERFACE: undefined };
  const { exitCode, stdout, stderr } = await runJob(`${PACKAGE_ROOT}/src/cli/self-test.ts`, {
    env: { ...env, ...unwanted, ...(transport === "shm" && unused), PHYLLO_TRANSPORT: transport },
    timeoutMs: SELF_TEST_MS,
  }).catch((error) => ({ exitCode: 1, stdout: "", stderr: messageOf(error) }));
  if (exitCode === 0) return ok(name, `two PEs exchanged data over ${stdout.trim()}`);
  const cause = stderr.trim().split("\n").at(-1) ?? "";
  const kind = /ulimit/.test(cause) ? "limit" : /static heap|could not allocate/.test(cause) ? "heap" : transport;
  return fault(ok(name, cause), "problem", SELF_TEST_FIXES[kind]);
}

/** Yields each check as it is made. One that the later ones depend on ends the run if it fails. */
export async function* examine(env: Environment): AsyncGenerator<Check> {
  yield* [versions(), ...bundle()];
  let settings: Settings;
  let native: Native;
  let step = { name: "settings", fix: "Correct or unset that variable. `phyllo run --help` lists the settings." };
  try {
    settings = resolveSettings({}, env);
    const unknown = unknownVariables(env).join(", ");
    yield unknown ? fault(ok("settings", `not settings: ${unknown}`), "warning", step.fix) : ok("settings", "valid");
    step = { name: "addon", fix: "Run that command, then `phyllo doctor` again." };
    ({ native } = await import("../native/index.ts"));
    yield ok("addon", "loads");
  } catch (error) {
    return yield fault(ok(step.name, messageOf(error)), "problem", step.fix);
  }
  const fabric = libfabric(native, settings);
  yield* [cores(settings), ...limits(native, settings, fabric.rdma), launcher(), fabric.check];
  if (settings.transport !== "fabric") yield await selfTest("shm", env);
  if (settings.transport !== "shm" && fabric.usable) yield await selfTest("fabric", env);
}
