import { afterAll, expect, test } from "bun:test";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { resolveHorovodSettings } from "../src/horovod/config/settings.ts";
import { resolveLimits } from "../src/launcher/limits.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-config-"));
afterAll(() => rmSync(folder, { recursive: true }));

const settingsOf = (config, environment = {}) => resolveHorovodSettings(config, environment);
function saved(name, content) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

const FULL = {
  gradient_compression: {
    compression_type: "TopK",
    compression_params: { k: 0.05 },
    memory_optimization: false,
    compression_period: 2,
  },
  timeline: { filename: "out.json", mark_cycles: true, sampling_rate: 0.5, include_memory: true },
  elastic: { min_workers: 2, max_workers: 8, initial_workers: 3, discovery_server: null, health_check_interval: 5 },
  optimizer_fusion: { enabled: true, fusion_threshold: 1000, cycle_time_ms: 2.5, fusion_buffer_size: 2000 },
  backward_passes_per_step: 2,
  gradient_accumulation_steps: 4,
  custom_ops: null,
};

const YAML = `autotune:
  enabled: false
  warmup_samples: 5
params:
  fusion_threshold_mb: 32
  cycle_time_ms: 10
  cache_capacity: 2048
  hierarchical_allreduce: false
timeline:
  filename: out.json  # a comment
  mark_cycles: yes
stall_check:
  enabled: True
  warning_time_seconds: 120
  shutdown_time_seconds: 240
`;

test("every section may be absent or null", () => {
  expect(settingsOf(undefined)).toMatchObject({
    shared: { compression: { type: "None" }, fusionBytes: 2 ** 26, backwardPasses: 1, accumulationSteps: 1 },
    fusionBufferBytes: 2 ** 27,
    cycleTimeMs: 1,
    stall: { warningMs: undefined, shutdownMs: Infinity },
    timeline: undefined,
    elastic: undefined,
  });
  expect(settingsOf(Object.fromEntries(Object.keys(FULL).map((key) => [key, null])))).toEqual(settingsOf({}));
  expect(settingsOf(saved("empty.yaml", "# nothing yet\n"))).toEqual(settingsOf({}));
});

test("the JSON form, as an object or as a file saved on Windows", () => {
  expect(settingsOf(FULL)).toMatchObject({
    shared: {
      compression: { type: "TopK", parameter: 0.05, period: 2 },
      fusionBytes: 1000,
      backwardPasses: 2,
      accumulationSteps: 4,
    },
    cycleTimeMs: 2.5,
    shareScratch: false,
    timeline: { path: resolve("out.json"), markCycles: true, samplingRate: 0.5, includeMemory: true },
    elastic: {
      minWorkers: 2,
      maxWorkers: 8,
      initialWorkers: 3,
      healthCheckIntervalMs: 5000,
      stateBroadcastTimeoutMs: undefined,
    },
  });
  const text = `\ufeff// a comment\r\n${JSON.stringify(FULL, null, "\t").replaceAll("\n", "\r\n")}`;
  expect(settingsOf(saved("windows.json", text))).toEqual(settingsOf(FULL));
});

test("timeoutMs replaces state_broadcast_timeout's default at the start, but lengthens no limit that was given", () => {
  const limitsOf = (elastic) =>
    resolveLimits({}, { startTimeoutMs: 900_000, timeoutMs: settingsOf({ elastic }).elastic.stateBroadcastTimeoutMs });
  expect(limitsOf({})).toMatchObject({ startTimeoutMs: 900_000, timeoutMs: 300_000, healthCheckMs: 30_000 });
  expect(limitsOf({ state_broadcast_timeout: 60 })).toMatchObject({ startTimeoutMs: 60_000, timeoutMs: 60_000 });
});

test("Horovod's YAML, with a warning for what has no effect here", () => {
  expect(settingsOf(saved("horovod.yaml", YAML))).toMatchObject({
    shared: { fusionBytes: 2 ** 25, cacheCapacity: 2048 },
    cycleTimeMs: 10,
    timeline: { path: resolve("out.json"), markCycles: true },
    stall: { warningMs: 120_000, shutdownMs: 240_000 },
    warnings: [],
  });
});

test("variables override the configuration", () => {
  const environment = {
    HOROVOD_FUSION_THRESHOLD: "0",
    HOROVOD_CYCLE_TIME: "3.5",
    HOROVOD_CACHE_CAPACITY: "",
    HOROVOD_TIMELINE: "/other.json",
    HOROVOD_TIMELINE_MARK_CYCLES: "0",
    HOROVOD_STALL_CHECK_TIME_SECONDS: "5",
    HOROVOD_STALL_SHUTDOWN_TIME_SECONDS: "7",
  };
  const file = saved("horovod.yaml", YAML);
  expect(settingsOf(file, environment)).toMatchObject({
    shared: { fusionBytes: 0, cacheCapacity: 2048 },
    cycleTimeMs: 3.5,
    timeline: { path: "/other.json", markCycles: false },
    stall: { warningMs: 5000, shutdownMs: 7000 },
  });
  expect(settingsOf(file, { HOROVOD_STALL_CHECK_DISABLE: "1" }).stall).toEqual({
    warningMs: Infinity,
    shutdownMs: Infinity,
  });
  expect(settingsOf(file, { HOROVOD_HIERARCHICAL_ALLGATHER: "0" }).shared.hierarchy).toEqual({
    allreduce: false,
    allgather: false,
  });
  expect(() => settingsOf({}, { HOROVOD_AUTOTUNE: "1" })).toThrow("HOROVOD_AUTOTUNE must be off");
  expect(() => settingsOf({}, { HOROVOD_CYCLE_TIME: "soon" })).toThrow(
    /HOROVOD_CYCLE_TIME must be a number .* but is 'soon'/,
  );
});

const compression = (compression_type, compression_params) => ({
  gradient_compression: { compression_type, compression_params },
});

test("compressors have their defaults", () => {
  const parameters = ["RandomK", "Bernoulli", "Gaussian", "Quantization"].map(
    (type) => settingsOf(compression(type)).shared.compression.parameter,
  );
  expect(parameters).toEqual([0.01, 0.01, 1, 8]);
});

test("a compressor's name may be in any case", () => {
  expect(settingsOf(compression("quantization", { k: null })).shared.compression.type).toBe("Quantization");
});

test("a variable that is not a setting gets a warning", () => {
  expect(settingsOf({}, { HOROVOD_FUSION_TRESHOLD: "0", HOROVOD_CYCLE_TIME: "1", HOME: "/" }).warnings).toEqual([
    "ignoring HOROVOD_FUSION_TRESHOLD, which is not a setting here. Did you mean HOROVOD_FUSION_THRESHOLD?",
  ]);
});

test.each([
  [compression("Zip"), "gradient_compression.compression_type must be one of None, Fp16, TopK, RandomK"],
  [compression("TopK"), "TopK requires gradient_compression.compression_params.k, a number above 0"],
  [compression("Threshold", {}), "Threshold requires gradient_compression.compression_params.threshold"],
  [compression("Bernoulli", { k: 0.5 }), "k would have no effect, as the compression_type Bernoulli takes probability"],
  [compression(null, { k: 0.5 }), "k would have no effect, as the compression_type None takes no parameter"],
  [compression("TopK", { k: 5 }), "compression_params.k must be a number above 0 and at most 1, but is 5"],
  [compression("Quantization", { bits: 17 }), "bits must be a whole number from 1 to 16, but is 17"],
  [{ timeline: { mark_cycle: true } }, "no setting timeline.mark_cycle (the keys there are filename, mark_cycles"],
  [{ timeline: { mark_cycles: 2 } }, "timeline.mark_cycles must be true or false, but is 2"],
  [{ timeline: "out.json" }, "timeline must be a section with filename"],
  [{ backward_passes_per_step: 0 }, "backward_passes_per_step must be a whole number, 1 or more"],
  [{ elastic: { min_workers: 0 } }, "elastic.min_workers must be a whole number, 1 or more"],
  [{ elastic: { min_workers: 3, max_workers: 2 } }, "elastic.max_workers must be at least elastic.min_workers (3)"],
  [{ elastic: { min_workers: 3, initial_workers: 2 } }, "elastic.initial_workers must be at least elastic.min_workers"],
  [{ elastic: { max_workers: 3, initial_workers: 4 } }, "elastic.max_workers must be at least elastic.initial_workers"],
  [{ custom_ops: { mine: "unheard of" } }, "custom_ops.mine must be a reduction given to registerTensorReduction"],
  [{ custom_ops: { sum: "x" } }, "custom_ops.sum would hide a built-in op"],
  [{ params: { cycle_time_ms: 1 }, optimizer_fusion: { cycle_time_ms: 2 } }, "are the same setting, but differ"],
  [{ controller: "gloo" }, "controller must be left out, as Phyllo finds its launcher by itself"],
  [{ autotune: { enabled: true } }, "autotune.enabled must be off, as Phyllo does not tune itself, but is true"],
  [{ library_options: { num_nccl_streams: 2 } }, "library_options must be left out"],
  [{ logging: { level: "INFO" } }, "logging must be left out"],
  [{ params: { hierarchical_allgather: 2 } }, "params.hierarchical_allgather must be true or false"],
  [[], "the whole must be a section with gradient_compression"],
])("an error names the file, the key and what is allowed: %j", (config, message) => {
  const file = saved("bad.json", JSON.stringify(config));
  expect(() => settingsOf(file)).toThrow(message);
  expect(() => settingsOf(file)).toThrow(
    expect.objectContaining({ kind: "configuration", message: expect.stringContaining(file) }),
  );
});

test("TOML gives the same settings as JSON, and its errors name the file", () => {
  const toml = `backward_passes_per_step = 2  # a comment
[gradient_compression]
compression_type = "TopK"
compression_params = { k = 0.05 }
[optimizer_fusion]
fusion_threshold = 1_000
`;
  const expected = { ...compression("TopK", { k: 0.05 }), optimizer_fusion: { fusion_threshold: 1000 } };
  expect(settingsOf(saved("horovod.TOML", toml))).toEqual(settingsOf({ ...expected, backward_passes_per_step: 2 }));
  expect(() => settingsOf(saved("twice.toml", "a = 1\na = 2\n"))).toThrow(/twice\.toml: .* as TOML .* key 'a'/);
  expect(() => settingsOf(saved("typo.toml", "[timeline]\nfile = 'x'\n"))).toThrow("no setting timeline.file ");
});

test.each([
  ["lines.yaml", "# settings\nbackward_passes_per_step: 2\nparams:\n  cycle_time_ms: 3\n"],
  ["lines.toml", "# settings\nbackward_passes_per_step = 2\n[params]\ncycle_time_ms = 3\n"],
  ["lines.json", '// settings\n{ "backward_passes_per_step": 2,\n"params": { "cycle_time_ms": 3 } }\n'],
])("%s reads alike with LF, CR LF and CR line ends", (name, text) => {
  for (const end of ["\n", "\r\n", "\r"]) {
    const settings = settingsOf(saved(name, text.replaceAll("\n", end)));
    expect(settings).toMatchObject({ shared: { backwardPasses: 2 }, cycleTimeMs: 3 });
  }
});

test("YAML may merge one section into another", () => {
  const file = saved("merged.yaml", "params: &shared\n  cycle_time_ms: 7\noptimizer_fusion:\n  <<: *shared\n");
  expect(settingsOf(file).cycleTimeMs).toBe(7);
});

test.each([
  ["indented.yaml", "params:\n  cycle_time_ms: 1\n x: [\n", /indented\.yaml: .* at line 3, column 1/],
  ["tab.yaml", "params:\n\tcycle_time_ms: 1\n", /Tabs .* at line 2, column 1/],
  ["twice.yaml", "params:\n  cycle_time_ms: 1\n  cycle_time_ms: 2\n", /must be unique at line 3, column 3/],
  ["comma.json", '{\n  "timeline": null\n  "elastic": null\n}', /comma\.json: .* at 3:3/],
])("a syntax error in %s names its line", (name, content, message) => {
  expect(() => settingsOf(saved(name, content))).toThrow(message);
});

test("a file that cannot be read says why", () => {
  expect(() => settingsOf(join(folder, "absent.json"))).toThrow(/absent\.json: .*no such file/);
  expect(() => settingsOf(saved("blank.yaml", "\n"))).toThrow(/it is empty/);
  expect(() => settingsOf(saved("cut.json", '{"timeline":'))).toThrow(/cut\.json: could not read it/);
  expect(() => settingsOf(saved("huge.yaml", " ".repeat(2 ** 16 + 1)))).toThrow(/larger than 64 KiB/);
  expect(() => settingsOf(saved("wide.json", Buffer.from("\ufeff{}", "utf16le")))).toThrow(/in UTF-8/);
});
