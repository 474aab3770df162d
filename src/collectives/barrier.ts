// The barrier sums the messages sent and done, in waves. Two waves with the same sums, and as many done as sent, mean
// that nothing happened between them and nothing is under way. The last barrier's final wave counts as the first.
import { elementType } from "../base/dtype.ts";
import { DistributedError } from "../base/errors.ts";
import type { Tally } from "../runtime/team-context.ts";
import type { Channel, Soon } from "./channel.ts";
import { CODE, SCALAR, TYPE_SHIFT } from "./signature.ts";

const WAVE = CODE.barrier | (elementType("f64").code << TYPE_SHIFT) | SCALAR;

/** Until then, a long barrier is one that waits for a PE or a handler, and has that report. */
const USUAL_WAVES = 8;

interface Sums {
  sent: number;
  done: number;
  /** Whether some member has a `whenQuiescent`, which makes the barrier run to its end twice. */
  twice?: boolean;
}

/** `tally` stands in for the team as the work to wait for. */
export function barrier(channel: Channel, tally: Tally | undefined): Soon<void> {
  const work = tally ?? channel.team;
  const last = tally ? { sent: -1, done: -1 } : channel.settled;
  let over: Soon<boolean>;
  work.inBarrier = true;
  try {
    over = wave(channel, work, last);
  } catch (error) {
    over = Promise.reject(error);
  }
  return over === true && !channel.isTurnDue() ? pass(channel, work) : keepWaving(channel, work, last, over);
}

async function keepWaving(channel: Channel, work: Tally, last: Sums, first: Soon<boolean>): Promise<void> {
  const { progress, settings, stalls } = channel.runtime;
  const deadline = performance.now() + settings.timeoutMs;
  let [waves, warnAt] = [0, Infinity];
  try {
    for (let over = await first; !over || goOn(work, last); over = await wave(channel, work, last)) {
      await progress.nextPass();
      const now = performance.now();
      if (now > deadline) {
        await channel.refuse(new DistributedError("communication", `timed out (timeoutMs) while ${restless(last)}`));
      }
      if (++waves === USUAL_WAVES) warnAt = now + settings.stallWarningMs;
      if (now < warnAt) continue;
      warnAt = Infinity;
      stalls.warn(settings.stallWarningMs, `${channel.title()} could not end, as ${restless(last)}`);
    }
    // Now is the time for a turn that is due, while the messages sent after this barrier are still held back.
    if (channel.isTurnDue()) await progress.nextTurn();
  } catch (error) {
    work.inBarrier = false;
    throw error;
  }
  pass(channel, work);
}

/** For a barrier that has found no message under way. True if some member has work for that moment. */
function goOn(work: Tally, last: Sums): boolean {
  if (!last.twice) return false;
  const { whenQuiescent } = work;
  last.twice = false;
  work.whenQuiescent = undefined;
  whenQuiescent?.();
  return true;
}

function pass(channel: Channel, work: Tally): void {
  work.inBarrier = false;
  channel.team.passBarrier();
}

/** True if the barrier is over. */
function wave(channel: Channel, work: Tally, last: Sums): Soon<boolean> {
  const quiet = work.quiet();
  return quiet ? waveWhenQuiet(channel, work, last, quiet) : contribute(channel, work, last);
}

function waveWhenQuiet(channel: Channel, work: Tally, last: Sums, quiet: Promise<void>): Promise<boolean> {
  channel.note(WAVE, channel.name === "barrier" ? "barrier(), finishing its own work" : "");
  return quiet.then(
    () => contribute(channel, work, last),
    (error) => channel.refuse(error),
  );
}

function contribute(channel: Channel, work: Tally, last: Sums): Soon<boolean> {
  const fault = work.takeFault();
  if (fault) return channel.refuse(fault);
  const { registers } = channel;
  // NaN spreads through the sum, and so tells every member of the work without a register of its own.
  registers[0] = work.whenQuiescent && !last.twice ? Number.NaN : work.sent;
  registers[1] = work.done;
  return channel.reduceRegisters(WAVE, 2, last === channel.settled ? compareWithSettled : comparerWith(last));
}

function comparerWith(last: Sums): (channel: Channel) => boolean {
  return ({ registers }) => compare(registers, last);
}

function compareWithSettled({ registers, settled }: Channel): boolean {
  return compare(registers, settled);
}

function compare(registers: Float64Array, last: Sums): boolean {
  const sent = registers[0];
  const done = registers[1];
  if (sent === done && sent === last.sent && done === last.done) return true;
  if (Number.isNaN(sent)) last.twice = true;
  last.sent = sent;
  last.done = done;
  return false;
}

function restless({ sent, done }: Sums): string {
  return `messages kept coming: ${sent} were sent and ${done} are done`;
}
