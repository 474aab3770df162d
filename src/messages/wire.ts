// The wire format of active messages. A batch is a series of records, each a whole number of 8-byte words:
//   u32  the head: the kind in the low byte, and above it the id of a binding (see BIND)
//   u32  bytes of payload
//   f64  the call's number, for the kinds marked NUMBERED
//   the payload, padded
import { DistributedError } from "../base/errors.ts";

export const NUMBERED = 0x10;
/** The payload follows the batch, in frames of its own. Only the last record of a batch may have this flag. */
export const OUT_OF_LINE = 0x20;

export const SEND_NUMBERS = 1;
/** The serialized list of arguments, or the only argument if that is no array. */
export const SEND_VALUE = 2;
/** Binds the head's id to a handler, for later records. Two f64s, team and task group; then the UTF-16 name. */
export const BIND = 3;
/** The sender has passed a barrier, which messages on its later bindings must wait for. Two f64s: team and epoch. */
export const PASSED = 4;
/** A deadlock probe: a handler on the sender waits for the receiver. Two f64s: the initiating PE and its round. */
export const PROBE = 5;
/** SEND_RUN + n, for n from 1 to 3, is a run: any number of sends to one handler, each of n f64s. */
export const SEND_RUN = 8;
/** A run of two or more sends, each of one object, as the codec's `RunWriter` lays them out. */
export const SEND_OBJECTS = 12;
export const CALL_NUMBERS = NUMBERED | SEND_NUMBERS;
export const CALL_VALUE = NUMBERED | SEND_VALUE;
/** The result as one f64, or no payload for undefined. */
export const REPLY_NUMBER = NUMBERED | 4;
export const REPLY_VALUE = NUMBERED | 5;
export const REPLY_ERROR = NUMBERED | 6;
/** A marker, which is answered when the sender's earlier messages on a team have started. One f64: the team. */
export const MARK_STARTED = NUMBERED | 7;
/** A marker, which is answered when the sender's earlier messages in a task group have settled. One f64: the group. */
export const MARK_SETTLED = NUMBERED | 8;

/** In a marker, for all messages, in a task group or not. */
export const ANY_GROUP = -1;
/** For a message outside any task group. */
export const NO_GROUP = 0;
/** In place of a call's number, for a message that wants no reply. */
export const NO_CALL = -1;
export const MAX_BINDINGS = 2 ** 24;
export const BIND_HEAD_BYTES = 16;
/** Longer lists of numbers go as a value. */
export const MAX_NUMBERS = 64;

export function corrupt(source: number, problem: string): DistributedError {
  return new DistributedError("communication", `PE ${source} sent a corrupt frame: ${problem}`, { pes: [source] });
}
