// Which tensors travel together, and the memory in which they do.
import { type AnyElements, type DType, elementType } from "../../base/dtype.ts";
import type { Team } from "../../collectives/team.ts";
import type { Part, Task } from "./task.ts";

export interface Batch {
  readonly parts: Part[];
  /** It speaks for all the parts' tasks in type, op, root, and whether to compress. */
  readonly first: Part;
  bytes: number;
}

function travelTogether(first: Part, second: Part): boolean {
  const [a, b] = [first.task, second.task];
  // A broadcast has no op, so the op tells broadcasts from reductions.
  return first.dtype === second.dtype && a.op === b.op && a.root === b.root && !a.compressedStep === !b.compressedStep;
}

/** Batches of at most `limit` bytes, but for a tensor that is larger by itself. */
export function fuse(tasks: Task[], limit: number): Batch[] {
  const batches: Batch[] = [];
  const open: Batch[] = [];
  for (const task of tasks) {
    for (const part of task.parts) {
      const bytes = part.length * part.data.BYTES_PER_ELEMENT;
      let place = 0;
      while (place < open.length && !travelTogether(open[place].first, part)) place++;
      if (place < open.length && open[place].bytes + bytes <= limit) {
        open[place].parts.push(part);
        open[place].bytes += bytes;
      } else {
        const batch = { parts: [part], first: part, bytes };
        batches.push(batch);
        if (bytes < limit) open[place] = batch;
      }
    }
  }
  return batches;
}

export function pack(tensors: readonly { data: AnyElements }[], buffer: AnyElements): void {
  let offset = 0;
  for (const { data } of tensors) {
    buffer.set(data as never, offset);
    offset += data.length;
  }
}

export function unpack(buffer: AnyElements, tensors: readonly { data: AnyElements }[]): void {
  let offset = 0;
  for (const { data } of tensors) {
    data.set(buffer.subarray(offset, offset + data.length) as never);
    offset += data.length;
  }
}

/** Memory that collectives use without a copy. It doubles as needed up to `limit`, and past that only to fit. */
export class Scratch {
  readonly #team: Team;
  readonly #limit: number;
  #memory: Float64Array = new Float64Array(0);

  constructor(team: Team, limit: number) {
    this.#team = team;
    this.#limit = limit;
  }

  get bytes(): number {
    return this.#memory.byteLength;
  }

  /** What an earlier view held is lost. */
  view<D extends DType>(dtype: D, length: number): AnyElements<D> {
    const type = elementType(dtype);
    if (length * type.width > this.bytes) {
      const bytes = Math.max(length * type.width, Math.min(2 * this.bytes, this.#limit));
      this.#memory = this.#team.buffer("f64", Math.ceil(bytes / 8));
    }
    return new type.Array(this.#memory.buffer, this.#memory.byteOffset, length);
  }
}
