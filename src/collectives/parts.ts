// The exchange behind every collective whose members send parts of any length.
import type { Elements } from "../base/dtype.ts";
import { COLLECTIVE_BROADCAST, DELIVERY } from "../base/generated/collective.ts";
import { COLLECTIVE_OUTCOME_DONE } from "../base/generated/collective-outcome.ts";
import { allocate } from "./buffers.ts";
import type { Soon, Stepper } from "./stepper.ts";
import { fitTarget } from "./target.ts";

/**
 * Sends the parts of `source`, whose lengths are in the team's `outgoing`. `receive` gets those that came, one after
 * the other, with their lengths in `incoming`. They are in the team's inbox, or in `target`, or in bytes of their own.
 */
export function exchangeParts<T, Target extends Elements = never>(
  stepper: Stepper,
  code: number,
  root: number,
  source: ArrayBufferView,
  receive: (bytes: Uint8Array | NoInfer<Target>) => Soon<T>,
  target?: Target,
): Soon<T> {
  const { buffers } = stepper;
  const { inbox, lengths } = buffers;
  const deliver = () => {
    const bytes = buffers.incomingBytes;
    if (target) fitTarget(target, bytes / target.BYTES_PER_ELEMENT);
    const keepsSource = code === COLLECTIVE_BROADCAST && root === stepper.team.pe;
    const output = keepsSource ? (source as Uint8Array) : (target ?? allocate(bytes));
    return stepper.step(code | DELIVERY, root, 0, () => receive(output), source, output, lengths);
  };
  const announced = (_stepper: Stepper, _source: unknown, outcome: number) =>
    outcome === COLLECTIVE_OUTCOME_DONE ? receive(inbox) : stepper.attempt(deliver, 0, 0, 0);
  buffers.room = target ? target.byteLength : Infinity;
  return stepper.step(code, root, 0, announced, source, inbox, lengths);
}
