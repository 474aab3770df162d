// A batch is a run of records, each a whole number of 8-byte words:
//   u32  kind in the low byte, and above it the sender's number for the route
//   u32  bytes of payload
//   f64  the call's number, for the kinds marked NUMBERED
//   the payload, padded

export const NUMBERED = 0x10;
/** The payload follows the batch, in frames of its own. Only the last record of a batch may have this. */
export const DETACHED = 0x20;

export const SEND_NUMBERS = 1;
/** The list of arguments, or the only one if that is no array. */
export const SEND_VALUE = 2;
/** Says what a route's number means from here on: an `Announcement`'s numbers as f64s, then its name as UTF-16. */
export const ROUTE = 3;
/** The sender has passed a barrier, for which the routes that it announces from here on wait. Two f64s: team and epoch. */
export const PASSED = 4;
/** A handler on the sender waits for the receiver. Two f64s: the world PE where the chain began, and its round. */
export const PROBE = 5;
/** Plus 1, 2 or 3: any number of sends, each of that many f64s. */
export const SEND_RUN = 8;
/** Two or more sends, each of one object, as the codec's run of objects. */
export const SEND_OBJECTS = 12;
export const CALL_NUMBERS = NUMBERED | SEND_NUMBERS;
export const CALL_VALUE = NUMBERED | SEND_VALUE;
/** No f64 for undefined, or one. */
export const REPLY_NUMBER = NUMBERED | 4;
export const REPLY_VALUE = NUMBERED | 5;
export const REPLY_ERROR = NUMBERED | 6;
/** Markers, answered when the earlier messages have started, or settled. Two f64s: team and group. */
export const MARK_STARTED = NUMBERED | 7;
export const MARK_SETTLED = NUMBERED | 8;

/** In a marker, for every team or every group. */
export const ANY = -1;
/** For a message outside any task group. */
export const NO_GROUP = 0;
/** In place of a call's number, for a message that wants no reply. */
export const NO_CALL = -1;
export const MOST_ROUTES = 2 ** 24;
export const ROUTE_HEAD_BYTES = 16;
export const LONGEST_NAME = 1024;
/** Longer lists of numbers go as a value. */
export const MOST_NUMBERS = 64;

export interface Announcement {
  readonly team: number;
  readonly group: number;
  readonly name: string;
}
