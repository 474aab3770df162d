import { choice, count, duration, outputFile, type SettingType, size, text, toggle } from "./settings-types.ts";

/** What `init` takes. A flag of `phyllo run` or a `PHYLLO_*` variable overrides the option of the same meaning. */
export interface InitOptions {
  /** Under plain `bun run`, restarts the program as that many PEs. Ignored under a launcher. */
  pes?: number;
  /** "auto": mapped memory within a host, libfabric between hosts. "fabric": libfabric for every pair. */
  transport?: "auto" | "shm" | "fabric";
  /** The libfabric provider, such as "verbs;ofi_rxm". */
  provider?: string;
  /** The libfabric domain, such as "mlx5_0". */
  domain?: string;
  /** The network interface, such as "eth0". */
  interface?: string;
  /** The bytes that each PE takes at the start, or a size such as "4GiB". A static heap never grows past it. */
  heapSize?: number | string;
  /** Whether the heap grows on demand or is fixed at `heapSize`. */
  heapMode?: "dynamic" | "static";
  /** A collective, call or other wait that lasts longer prints a warning that names the missing PEs. */
  stallWarningMs?: number;
  /** A collective, call or other wait that lasts longer fails and names the missing PEs. */
  timeoutMs?: number;
  /** A host that is silent for longer counts as lost. */
  heartbeatTimeoutMs?: number;
  /** Writes one Chrome trace of the whole job to this file. */
  trace?: string;
  /** Prints each PE's bytes, messages and time spent waiting when the job ends. */
  stats?: boolean;
  /** With `pes`, starts each line of output with its PE's number. */
  tagOutput?: boolean;
  /** With `pes`, how long a program that handles SIGTERM or Ctrl-C has before it is killed. */
  gracePeriodMs?: number;
  /** Ties each PE to its own share of the host's cores. Left out, that is done if each can have a CPU. */
  bind?: boolean;
}

/** Every setting, checked and with its default filled in. */
interface TableSettings {
  readonly pes: number;
  readonly transport: "auto" | "shm" | "fabric";
  readonly provider: string | undefined;
  readonly domain: string | undefined;
  readonly interface: string | undefined;
  /** Undefined: nothing is taken in advance. */
  readonly heapSize: number | undefined;
  readonly heapMode: "dynamic" | "static";
  /** This and the other times are Infinity for never. */
  readonly stallWarningMs: number;
  readonly timeoutMs: number;
  readonly heartbeatTimeoutMs: number;
  readonly trace: string | undefined;
  readonly stats: boolean;
  readonly tagOutput: boolean;
  readonly gracePeriodMs: number;
  /** Undefined: where it helps. */
  readonly bind: boolean | undefined;
  readonly secret: string | undefined;
  readonly minNp: number | undefined;
  readonly maxNp: number | undefined;
  readonly resetLimit: number | undefined;
  readonly discoveryServer: string | undefined;
  readonly discoveryCa: string | undefined;
  readonly discoveryCert: string | undefined;
  readonly discoveryKey: string | undefined;
  readonly jobId: string | undefined;
}

export interface Settings extends TableSettings {
  /** How long the PEs wait for each other to start, under any launcher or none. Undefined if `timeoutMs` is not set. */
  readonly startTimeoutMs: number | undefined;
}

export interface Setting<T = unknown> {
  readonly type: SettingType<T>;
  readonly default: T;
  /** Without its dashes. The variable is PHYLLO_ and the same words in capitals. */
  readonly flag: string;
  readonly short?: string;
  readonly help: string;
  /** "variable": no flag or option, and never shown. "launcher": no option of `init`. */
  readonly only?: "variable" | "launcher";
}

/** The parser, `--help` and docs/settings.md all come from this. */
export const SETTINGS: { readonly [K in keyof TableSettings]: Setting<TableSettings[K]> } = {
  pes: { type: count(1, 1024), default: 1, flag: "pes", short: "n", help: "How many PEs to start on this host" },
  transport: {
    type: choice("auto", "shm", "fabric"),
    default: "auto",
    flag: "transport",
    help: "shm maps memory, fabric uses libfabric for every pair, and auto uses it only between hosts",
  },
  provider: {
    type: text("NAME"),
    default: undefined,
    flag: "provider",
    help: "The libfabric provider, if not the best one found",
  },
  domain: { type: text("NAME"), default: undefined, flag: "domain", help: "The libfabric domain, such as mlx5_0" },
  interface: {
    type: text("NAME"),
    default: undefined,
    flag: "interface",
    help: "The network interface for libfabric, such as eth0",
  },
  heapSize: { type: size, default: undefined, flag: "heap-size", help: "The heap that each PE takes at the start" },
  heapMode: {
    type: choice("dynamic", "static"),
    default: "dynamic",
    flag: "heap-mode",
    help: "A dynamic heap grows on demand; a static one needs a heap size and never grows past it",
  },
  stallWarningMs: {
    type: duration,
    default: 60_000,
    flag: "stall-warning",
    help: "Warn when a collective, call or other wait has lasted this long, and name the missing PEs",
  },
  timeoutMs: {
    type: duration,
    default: Infinity,
    flag: "timeout",
    help: "Fail a collective, call or other wait that has lasted this long, and name the missing PEs",
  },
  heartbeatTimeoutMs: {
    type: duration,
    default: 30_000,
    flag: "heartbeat-timeout",
    help: "Take a host for lost when it has been silent this long",
  },
  trace: { type: outputFile, default: undefined, flag: "trace", help: "Write one Chrome trace of the whole job" },
  stats: {
    type: toggle,
    default: false,
    flag: "stats",
    help: "Print each PE's bytes, messages and time spent waiting at the end",
  },
  tagOutput: { type: toggle, default: false, flag: "tag-output", help: "Start each line of output with its PE" },
  gracePeriodMs: {
    type: duration,
    default: 30_000,
    flag: "grace-period",
    help: "How long a program that handles SIGTERM or Ctrl-C has before it is killed",
  },
  bind: {
    type: toggle,
    default: undefined,
    flag: "bind",
    help: "Tie each PE to its own share of the host's cores; done unasked if each can have a CPU, unless --no-bind",
  },
  secret: {
    type: text("TEXT"),
    default: undefined,
    flag: "secret",
    only: "variable",
    help: "What ranks that meet at a MASTER_ADDR other than loopback must all know",
  },
  minNp: {
    type: count(1, 2 ** 20),
    default: undefined,
    flag: "min-np",
    only: "launcher",
    help: "Elastic training: the fewest workers, on all hosts, with which the job goes on",
  },
  maxNp: {
    type: count(1, 2 ** 20),
    default: undefined,
    flag: "max-np",
    only: "launcher",
    help: "Elastic training: the most workers, on all hosts",
  },
  resetLimit: {
    type: count(0, 2 ** 20),
    default: undefined,
    flag: "reset-limit",
    only: "launcher",
    help: "Elastic training: how many times the job may recover from a loss",
  },
  discoveryServer: {
    type: text("URL"),
    default: undefined,
    flag: "discovery-server",
    only: "launcher",
    help: "Elastic training: the etcd servers at which the hosts meet, with commas between",
  },
  discoveryCa: {
    type: text("FILE"),
    default: undefined,
    flag: "discovery-ca",
    only: "launcher",
    help: "Elastic training: the PEM file of the authority that signed etcd's certificate",
  },
  discoveryCert: {
    type: text("FILE"),
    default: undefined,
    flag: "discovery-cert",
    only: "launcher",
    help: "Elastic training: the PEM file of this host's client certificate for etcd",
  },
  discoveryKey: {
    type: text("FILE"),
    default: undefined,
    flag: "discovery-key",
    only: "launcher",
    help: "Elastic training: the PEM file of that certificate's private key",
  },
  jobId: {
    type: text("NAME"),
    default: undefined,
    flag: "job-id",
    only: "launcher",
    help: "What tells this job from others at a MASTER_PORT or in etcd, in place of its program, arguments and scheduler's job",
  },
};

export const SETTING_ENTRIES = Object.entries(SETTINGS) as [keyof TableSettings, Setting][];

/** A checked value as a flag or variable must give it. */
export function textOf({ type }: Setting, value: unknown): string {
  return type === duration && value !== Infinity ? `${value}ms` : String(value);
}

export function variableOf(setting: Setting): string {
  return `PHYLLO_${setting.flag.toUpperCase().replaceAll("-", "_")}`;
}
