import { MAX_VALUE_BYTES, RunReader } from "../codec/index.ts";
import * as wire from "./wire.ts";
import { corrupt } from "./wire.ts";

/**
 * Takes the records other than replies. The arrays that it is lent are overwritten once it returns. `id` is that of a
 * binding, and `call` is a call's number or NO_CALL.
 */
export interface Sink {
  numbersCall(source: number, id: number, call: number, words: Float64Array, start: number, count: number): void;
  /** `repeats` sends of `count` numbers each. */
  numbersRun(source: number, id: number, words: Float64Array, start: number, count: number, repeats: number): void;
  /** Takes between one and `most` sends from `run`, and returns how many. */
  objectsRun(source: number, id: number, run: RunReader, most: number): number;
  value(source: number, id: number, call: number, bytes: Uint8Array, start: number, end: number): void;
  bind(source: number, id: number, team: number, group: number, name: string): void;
  passed(source: number, team: number, epoch: number): void;
  probe(initiator: number, round: number): void;
  marker(source: number, call: number, settled: boolean, scope: number): void;
}

export interface ReplySink {
  replyNumber(source: number, call: number, value: number | undefined): void;
  replyValue(source: number, call: number, failed: boolean, bytes: Uint8Array, start: number, end: number): void;
}

/** An out-of-line payload that is still arriving. */
interface Assembly {
  readonly head: number;
  readonly call: number;
  readonly bytes: Uint8Array;
  filled: number;
}

/** Splits frames into records. Each frame follows two u32s, its source and its length, and is padded to 8 bytes. */
export class Inbox {
  readonly #sink: Sink;
  readonly #replies: ReplySink;
  readonly #bytes: Uint8Array;
  readonly #i32: Int32Array;
  readonly #f64: Float64Array;
  readonly #objects: RunReader;
  readonly #assemblies = new Map<number, Assembly>();
  // Positions in the buffer, in words: the next record, the end of its frame, and the end of the last frame.
  #at = 0;
  #frameEnd = 0;
  #end = 0;
  #source = 0;

  constructor(buffer: ArrayBuffer, byteOffset: number, sink: Sink, replies: ReplySink) {
    this.#sink = sink;
    this.#replies = replies;
    this.#bytes = new Uint8Array(buffer, byteOffset);
    this.#i32 = new Int32Array(buffer, byteOffset);
    this.#f64 = new Float64Array(buffer, byteOffset);
    this.#objects = new RunReader({ bytes: this.#bytes, i32: this.#i32, f64: this.#f64 });
  }

  get busy(): boolean {
    return this.#at < this.#end;
  }

  /** Call when the buffer has been filled with this many new bytes. */
  fill(bytes: number): void {
    this.#at = this.#frameEnd = 0;
    this.#end = bytes >>> 3;
  }

  /** Hands at most `count` messages to the sink. */
  read(count: number): void {
    const i32 = this.#i32;
    for (let left = count; left > 0 && this.#at < this.#end; left--) {
      if (this.#at === this.#frameEnd && !this.#openFrame()) continue;
      const at = this.#at;
      const head = i32[2 * at];
      const length = i32[2 * at + 1];
      const start = at + (head & wire.NUMBERED ? 2 : 1);
      const next = head & wire.OUT_OF_LINE ? start : start + ((length + 7) >>> 3);
      if (length < 0 || next > this.#frameEnd) throw corrupt(this.#source, "a record is cut short");
      this.#at = next;
      const kind = head & 0xff;
      const few = length <= 8 * wire.MAX_NUMBERS && (length & 7) === 0;
      if (kind > wire.SEND_RUN && kind <= wire.SEND_RUN + 3) {
        left -= this.#readRun(head, start, length, left) - 1;
      } else if (kind === wire.SEND_NUMBERS && few) {
        this.#sink.numbersRun(this.#source, head >>> 8, this.#f64, start, length >> 3, 1);
      } else if (kind === wire.CALL_NUMBERS && few) {
        this.#sink.numbersCall(this.#source, head >>> 8, this.#f64[at + 1], this.#f64, start, length >> 3);
      } else if (kind === wire.SEND_VALUE) {
        this.#sink.value(this.#source, head >>> 8, wire.NO_CALL, this.#bytes, 8 * start, 8 * start + length);
      } else if (kind === wire.SEND_OBJECTS) {
        left -= this.#readObjects(head, start, length, left) - 1;
      } else if (kind === wire.REPLY_NUMBER && (length === 0 || length === 8)) {
        this.#replies.replyNumber(this.#source, this.#f64[at + 1], length === 0 ? undefined : this.#f64[start]);
      } else this.#record(head, head & wire.NUMBERED ? this.#f64[at + 1] : wire.NO_CALL, start, length);
    }
  }

  /** Hands on at most `most` sends, and returns how many. */
  #readRun(head: number, start: number, length: number, most: number): number {
    const count = (head & 0xff) - wire.SEND_RUN;
    if (length === 0 || length % (8 * count) !== 0) throw corrupt(this.#source, "a run of sends is cut short");
    const repeats = Math.min(length / (8 * count), most) | 0;
    this.#sink.numbersRun(this.#source, head >>> 8, this.#f64, start, count, repeats);
    const taken = repeats * count;
    if (8 * taken < length) {
      // The rest becomes a record of its own, with its header in the last word that was taken.
      this.#at = start + taken - 1;
      this.#i32[2 * this.#at] = head;
      this.#i32[2 * this.#at + 1] = length - 8 * taken;
    }
    return repeats;
  }

  /** As `#readRun`. `read` comes back to the record until all its objects have been taken. */
  #readObjects(head: number, start: number, length: number, most: number): number {
    const run = this.#objects;
    if (length === 0 || length % 8 !== 0) throw corrupt(this.#source, "a run of sends is cut short");
    if (run.done) run.open(this.#source, start, start + (length >> 3));
    const taken = this.#sink.objectsRun(this.#source, head >>> 8, run, most);
    if (!run.done) this.#at = start - 1;
    return taken;
  }

  /** False if the frame holds no records. */
  #openFrame(): boolean {
    const source = this.#i32[2 * this.#at];
    const length = this.#i32[2 * this.#at + 1];
    const start = ++this.#at;
    this.#source = source;
    this.#frameEnd = start + ((length + 7) >>> 3);
    if (length < 0 || this.#frameEnd > this.#end) throw corrupt(source, "it is cut short");
    const assembly = this.#assemblies.size > 0 ? this.#assemblies.get(source) : undefined;
    if (!assembly) {
      if (length % 8 !== 0) throw corrupt(source, "it is cut short");
      return length > 0;
    }
    this.#at = this.#frameEnd;
    const { head, call, bytes } = assembly;
    if (assembly.filled + length > bytes.length) throw corrupt(source, "a payload is longer than it said");
    bytes.set(this.#bytes.subarray(8 * start, 8 * start + length), assembly.filled);
    assembly.filled += length;
    if (assembly.filled === bytes.length) {
      this.#assemblies.delete(source);
      this.#valueRecord(head, call, bytes, 0, bytes.length);
    }
    return false;
  }

  #expectPayload(head: number, call: number, length: number): void {
    if (this.#at !== this.#frameEnd) throw corrupt(this.#source, "records follow an out-of-line payload");
    if (length === 0 || length > MAX_VALUE_BYTES) throw corrupt(this.#source, `a payload claims ${length} bytes`);
    this.#assemblies.set(this.#source, { head, call, bytes: new Uint8Array(length), filled: 0 });
  }

  #record(head: number, call: number, start: number, length: number): void {
    const kind = head & 0xff;
    const f64 = this.#f64;
    if (head & wire.OUT_OF_LINE) this.#expectPayload(head & ~wire.OUT_OF_LINE, call, length);
    else if ((kind === wire.MARK_STARTED || kind === wire.MARK_SETTLED) && length === 8) {
      this.#sink.marker(this.#source, call, kind === wire.MARK_SETTLED, f64[start]);
    } else if (kind === wire.BIND && length >= wire.BIND_HEAD_BYTES) {
      const { buffer, byteOffset } = this.#bytes;
      const name = Buffer.from(buffer, byteOffset + 8 * start, length).toString("utf16le", wire.BIND_HEAD_BYTES);
      this.#sink.bind(this.#source, head >>> 8, f64[start], f64[start + 1], name);
    } else if (kind === wire.PASSED && length === 16) {
      this.#sink.passed(this.#source, f64[start], f64[start + 1]);
    } else if (kind === wire.PROBE && length === 16) {
      this.#sink.probe(f64[start], f64[start + 1]);
    } else this.#valueRecord(head, call, this.#bytes, 8 * start, 8 * start + length);
  }

  #valueRecord(head: number, call: number, bytes: Uint8Array, start: number, end: number): void {
    const kind = head & 0xff;
    if (kind === wire.SEND_VALUE || kind === wire.CALL_VALUE) {
      this.#sink.value(this.#source, head >>> 8, call, bytes, start, end);
    } else if (kind === wire.REPLY_VALUE || kind === wire.REPLY_ERROR) {
      this.#replies.replyValue(this.#source, call, kind === wire.REPLY_ERROR, bytes, start, end);
    } else throw corrupt(this.#source, `no record has kind ${kind} and ${end - start} bytes`);
  }
}
