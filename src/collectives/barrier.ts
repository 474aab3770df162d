// The barrier: Mattern's four-counter termination detection. Each round sums the messages sent and done. Two rounds
// with the same sums, and as many done as sent, mean that nothing happened between them and nothing is under way.
// The last barrier's final round counts as the first, so a barrier takes one round if no message was sent since.
import { DistributedError } from "../base/errors.ts";
import { COLLECTIVE_BARRIER, SCALAR, TYPE_SHIFT } from "../base/generated/collective.ts";
import { DTYPE_F64 } from "../base/generated/dtype.ts";
import type { Tally } from "../runtime/team-context.ts";
import type { Soon, Stepper } from "./stepper.ts";

const ROUND = COLLECTIVE_BARRIER | (DTYPE_F64 << TYPE_SHIFT) | SCALAR;

/** Within this many rounds, a long barrier is one that waits for a PE or a handler, and gets that report. */
const USUAL_ROUNDS = 8;

interface Sums {
  sent: number;
  done: number;
  /** Whether some member has a `whenQuiescent`, which makes the barrier run to its end twice. */
  twice?: boolean;
}

/** `tally` stands in for the team as the work to wait for. */
export function barrier(stepper: Stepper, tally: Tally | undefined): Soon<void> {
  const work = tally ?? stepper.team;
  const last = tally ? { sent: -1, done: -1 } : stepper.settled;
  let over: Soon<boolean>;
  work.inBarrier = true;
  try {
    over = round(stepper, work, last);
  } catch (error) {
    over = Promise.reject(error);
  }
  return over === true && !stepper.isTurnDue() ? pass(stepper, work) : takeRounds(stepper, work, last, over);
}

async function takeRounds(stepper: Stepper, work: Tally, last: Sums, first: Soon<boolean>): Promise<void> {
  const { progress, settings, stalls } = stepper.runtime;
  // Acting on a stall or a time-out only between rounds keeps the members in step.
  const deadline = performance.now() + settings.timeoutMs;
  let [rounds, mustWarn] = [0, false];
  let stopWatch: (() => void) | undefined;
  try {
    for (let over = await first; !over || runQuiescentWork(work, last); over = await round(stepper, work, last)) {
      await progress.nextPass();
      if (++rounds === USUAL_ROUNDS) stopWatch = stalls.watch({ warn: () => (mustWarn = true) });
      if (mustWarn) stalls.warn(settings.stallWarningMs, `${stepper.title()} could not end, as ${restless(last)}`);
      mustWarn = false;
      if (performance.now() > deadline) {
        await stepper.refuse(new DistributedError("communication", `timed out (timeoutMs) while ${restless(last)}`));
      }
    }
    // A turn that is due must come now, while the messages sent after this barrier are still held back.
    if (stepper.isTurnDue()) await progress.nextTurn();
  } catch (error) {
    work.inBarrier = false;
    throw error;
  } finally {
    stopWatch?.();
  }
  pass(stepper, work);
}

/** For a barrier that has found no message under way. True if some member had work for that moment. */
function runQuiescentWork(work: Tally, last: Sums): boolean {
  if (!last.twice) return false;
  const { whenQuiescent } = work;
  last.twice = false;
  work.whenQuiescent = undefined;
  whenQuiescent?.();
  return true;
}

function pass(stepper: Stepper, work: Tally): void {
  work.inBarrier = false;
  stepper.team.passBarrier();
}

/** True if the barrier is over. */
function round(stepper: Stepper, work: Tally, last: Sums): Soon<boolean> {
  const quiet = work.quiet();
  return quiet ? roundWhenQuiet(stepper, work, last, quiet) : contribute(stepper, work, last);
}

function roundWhenQuiet(stepper: Stepper, work: Tally, last: Sums, quiet: Promise<void>): Promise<boolean> {
  stepper.note(ROUND, stepper.name === "barrier" ? "barrier(), finishing its own work" : "");
  return quiet.then(
    () => contribute(stepper, work, last),
    (error) => stepper.refuse(error),
  );
}

function contribute(stepper: Stepper, work: Tally, last: Sums): Soon<boolean> {
  const fault = work.takeFault();
  if (fault) return stepper.refuse(fault);
  const { registers } = stepper;
  // NaN spreads through the sum, and so tells every member of a `whenQuiescent` without a register of its own.
  registers[0] = work.whenQuiescent && !last.twice ? Number.NaN : work.sent;
  registers[1] = work.done;
  return stepper.reduceRegisters(ROUND, 2, last === stepper.settled ? compareWithSettled : comparerWith(last));
}

function comparerWith(last: Sums): (stepper: Stepper) => boolean {
  return ({ registers }) => compare(registers, last);
}

function compareWithSettled({ registers, settled }: Stepper): boolean {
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
