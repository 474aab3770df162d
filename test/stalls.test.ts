import { afterEach, beforeEach, expect, jest, spyOn, test } from "bun:test";
import { StallTimer } from "../src/runtime/stalls.ts";

let now = 0;
let timer: StallTimer;

beforeEach(() => {
  now = 0;
  jest.useFakeTimers();
  spyOn(performance, "now").mockImplementation(() => now);
  timer = new StallTimer(0, { stallWarningMs: 400, timeoutMs: Infinity });
});

afterEach(() => {
  timer.close();
  jest.restoreAllMocks();
  jest.useRealTimers();
});

async function advance(milliseconds: number): Promise<void> {
  for (const end = now + milliseconds; now < end; ) {
    now += 5;
    jest.advanceTimersByTime(5);
    for (let tick = 0; tick < 5; tick++) await undefined;
  }
}

/** Watches, and records the time of each report. */
function record(options = {}) {
  const [warnings, timeOuts]: number[][] = [[], []];
  const stop = timer.watch({ warn: () => warnings.push(now), timeOut: () => timeOuts.push(now), ...options });
  return { warnings, timeOuts, stop };
}

test("a watch warns once, or in every period if it repeats", async () => {
  const [once, repeated] = [record(), record({ repeats: true })];
  await advance(1300);
  expect([once.warnings, repeated.warnings, once.timeOuts]).toEqual([[400], [400, 800, 1200], []]);
});

test("a watch with shorter limits is sampled sooner, times out until it stops, and leaves the timer as it was", async () => {
  const { warnings, timeOuts, stop } = record({ limits: { stallWarningMs: 20, timeoutMs: 60 } });
  await advance(65);
  stop();
  await advance(5);
  const since = jest.fn(() => undefined);
  record({ since });
  await advance(1000);
  expect([warnings, timeOuts, since.mock.calls.length]).toEqual([[20], [60, 65], 10]);
});

test("a watch counts from its own start, and warns anew for a later wait", async () => {
  let began: number | undefined;
  const { warnings } = record({ since: () => began });
  for (const start of [undefined, 1000, 2000]) {
    began = start;
    await advance(1000);
  }
  expect(warnings).toEqual([1400, 2400]);
});

test("no report is asked for while an earlier one is pending", async () => {
  const pending = Promise.withResolvers<void>();
  const { timeOuts } = record({ limits: { stallWarningMs: 400, timeoutMs: 500 }, warn: () => pending.promise });
  await advance(950);
  pending.resolve();
  await advance(50);
  expect(timeOuts).toEqual([1000]);
});
