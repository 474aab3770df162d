// The exchange behind every collective whose members send parts of any length.
import type { Elements } from "../base/dtype.ts";
import { allocate } from "./buffers.ts";
import type { Channel, Soon } from "./channel.ts";
import { CODE, Outcome, SECOND } from "./signature.ts";
import { fitTarget } from "./target.ts";

/**
 * Sends the parts of `source`, whose lengths are in the team's `outgoing`. `receive` gets those that came, one after
 * the other, with their lengths in `incoming`. They are in the team's inbox, or in `target`, or in bytes of their own.
 */
export function exchangeParts<T, Target extends Elements = never>(
  channel: Channel,
  code: number,
  root: number,
  source: ArrayBufferView,
  receive: (bytes: Uint8Array | NoInfer<Target>) => Soon<T>,
  target?: Target,
): Soon<T> {
  const { buffers } = channel;
  const { inbox, lengths } = buffers;
  const deliver = () => {
    const bytes = buffers.incomingBytes;
    if (target) fitTarget(target, bytes / target.BYTES_PER_ELEMENT);
    const keepsSource = code === CODE.broadcast && root === channel.team.pe;
    const output = keepsSource ? (source as Uint8Array) : (target ?? allocate(bytes));
    return channel.step(code | SECOND, root, 0, () => receive(output), source, output, lengths);
  };
  const announced = (_channel: Channel, _source: unknown, outcome: number) =>
    outcome === Outcome.done ? receive(inbox) : channel.attempt(deliver, 0, 0, 0);
  buffers.room = target ? target.byteLength : Infinity;
  return channel.step(code, root, 0, announced, source, inbox, lengths);
}
