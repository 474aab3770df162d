import { afterAll, expect, test } from "bun:test";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createTrace, finishTrace, TraceWriter } from "../src/base/trace-writer.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-trace-"));
afterAll(() => rmSync(folder, { recursive: true }));

function writeFromChild(path, name, body) {
  const source = JSON.stringify(join(import.meta.dir, "../src/base/trace-writer.ts"));
  const open = `const trace = new (require(${source}).TraceWriter)(${JSON.stringify(path)}, "${name}");`;
  return Bun.spawn([process.execPath, "-e", open + body], { timeout: 20_000 }).exited;
}

test("a finished trace is JSON with each kind of event, and names stay text", () => {
  const path = join(folder, "kinds.json");
  const name = '"}],\n\\ </script> \u0000 é';
  createTrace(path);
  const trace = new TraceWriter(path, name);
  const now = performance.now();
  trace.complete(trace.track(name), name, now, now + 1.5, { bytes: 8 });
  trace.instant(trace.track(name), "lone \ud800");
  trace.counter("memory", { rss: 5 });
  trace.close();
  finishTrace(path);
  const events = JSON.parse(readFileSync(path, "utf8"));
  expect(events.filter((event) => event.args?.name === name).map((event) => event.name)).toEqual([
    "process_name",
    "thread_name",
  ]);
  expect(events.filter((event) => event.ph !== "M")).toMatchObject([
    { ph: "X", name, dur: 1500, tid: 1, args: { bytes: 8 } },
    { ph: "i", name: "lone \ufffd", tid: 1 },
    { ph: "C", name: "memory", args: { rss: 5 } },
  ]);
  expect(trace.events).toBe(3);
});

test("processes share a file and a clock, and a killed one leaves whole events", async () => {
  const path = join(folder, "shared.json");
  const many = 'for (let i = 0; i < 5000; i++) trace.instant(trace.track("t"), "many");';
  createTrace(path);
  const trace = new TraceWriter(path, "parent");
  trace.instant(1, "before");
  await Promise.all([
    writeFromChild(path, "exits", many),
    writeFromChild(path, "killed", `${many} setTimeout(() => process.kill(process.pid, "SIGKILL"), 150);`),
  ]);
  trace.instant(1, "after");
  trace.close();
  const events = JSON.parse(`${readFileSync(path, "utf8")}]`);
  const times = (name) => events.filter((event) => event.name === name).map((event) => event.ts);
  expect(times("many").length).toBe(10_000);
  expect(Math.min(...times("many"))).toBeGreaterThan(times("before")[0]);
  expect(Math.max(...times("many"))).toBeLessThan(times("after")[0]);
}, 30_000);

test("a path that cannot be written is a configuration error", () => {
  expect(() => createTrace(join(folder, "missing/trace.json"))).toThrow(/could not write the trace .*missing/);
});
