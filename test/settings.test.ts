import { expect, test } from "bun:test";
import fc from "fast-check";
import { SETTINGS_PAGE, settingsPage } from "../scripts/settings-page.ts";
import { DistributedError } from "../src/base/errors.ts";
import { resolveSettings } from "../src/base/settings.ts";
import { SETTING_ENTRIES, textOf, variableOf } from "../src/base/settings-table.ts";

test("a variable overrides an option, which overrides the default", () => {
  expect(resolveSettings({}, {})).toMatchObject({ pes: 1, transport: "auto", timeoutMs: Infinity, stats: false });
  expect(resolveSettings({ pes: 2, stats: true }, {})).toMatchObject({ pes: 2, stats: true });
  const env = { PHYLLO_PES: "3", PHYLLO_STATS: "0", PHYLLO_TIMEOUT: "" };
  expect(resolveSettings({ pes: 2, stats: true, timeoutMs: 5 }, env)).toMatchObject({
    pes: 3,
    stats: false,
    timeoutMs: 5,
  });
});

test.each([
  ["65536", 65536],
  ["4GiB", 4 * 2 ** 30],
  ["4G", 4 * 2 ** 30],
  [" 1.5 mib", 1.5 * 2 ** 20],
  ["2GB", 2e9],
  ["1e6", 1e6],
])("the size %j is %d bytes", (text, bytes) => {
  expect(resolveSettings({}, { PHYLLO_HEAP_SIZE: text }).heapSize).toBe(bytes);
  expect(resolveSettings({ heapSize: text }, {}).heapSize).toBe(bytes);
});

test.each([
  ["250ms", 250],
  ["1.5s", 1500],
  ["2min", 120_000],
  ["never", Infinity],
])("the time %j is %d ms", (text, ms) => {
  expect(resolveSettings({}, { PHYLLO_TIMEOUT: text }).timeoutMs).toBe(ms);
});

test.each([
  [{ pes: 0 }, {}, "init's option pes must be a whole number from 1 to 1024, but is 0"],
  [{ pes: 2.5 }, { PHYLLO_PES: "2" }, "but is 2.5"],
  [{ timeoutMs: Number.NaN }, {}, "timeoutMs must be a time above 0"],
  [{ heapsize: 1 }, {}, "init has no option 'heapsize'. Did you mean heapSize?"],
  [{ timeout: 1 }, {}, "Did you mean timeoutMs?"],
  [{ colour: 1 }, {}, "It takes pes, transport"],
  [4, {}, "the options of init must be an object with pes, "],
  [{}, { PHYLLO_HEAP_SIZE: "4 gallons" }, "PHYLLO_HEAP_SIZE must be a size"],
  [{}, { PHYLLO_HEAP_SIZE: "-1" }, "PHYLLO_HEAP_SIZE must be a size"],
  [{}, { PHYLLO_TRANSPORT: "tcp" }, "must be one of auto, shm, fabric, but is 'tcp'"],
  [{}, { PHYLLO_TRANPSORT: "shm" }, "PHYLLO_TRANPSORT is not a setting. Did you mean PHYLLO_TRANSPORT?"],
  [{}, { PHYLLO_TIMEOUT: "30" }, "PHYLLO_TIMEOUT must be a time above 0 with its unit, such as 500ms, 30s or 5min"],
  [{}, { PHYLLO_TIMEOUT_MS: "5" }, "Did you mean PHYLLO_TIMEOUT?"],
])("%j with %j is refused", (options, env, message) => {
  expect(() => resolveSettings(options, env)).toThrow(message);
});

test("any text gives a value that parses to itself, or a configuration error that names its variable", () => {
  const texts = fc.oneof(fc.string({ minLength: 1 }), fc.stringMatching(/^\d{1,20}(\.\d)? ?(s|GiB|constructor)?$/));
  const property = fc.property(fc.constantFrom(...SETTING_ENTRIES), texts, ([name, setting], text) => {
    const read = (written) => resolveSettings({}, { [variableOf(setting)]: written })[name];
    let value: unknown;
    try {
      value = read(text);
    } catch (error) {
      return error instanceof DistributedError && error.message.includes(variableOf(setting));
    }
    return read(textOf(setting, value)) === value;
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

test("docs/settings.md is current; `bun scripts/settings-page.ts` writes it", async () => {
  expect(await Bun.file(SETTINGS_PAGE).text()).toBe(settingsPage());
});
