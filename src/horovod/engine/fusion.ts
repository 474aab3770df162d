// Which tensors travel together, and the memory in which they do.
import type { AnyElements, DType } from "../../base/dtype.ts";
import type { Team } from "../../collectives/team.ts";
import { Scratch } from "./scratch.ts";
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
  return first.type === second.type && a.op === b.op && a.root === b.root && !a.compressedStep === !b.compressedStep;
}

/** Batches of at most `limit` bytes, but for a tensor that is larger by itself. */
export function fuse(tasks: Task[], limit: number): Batch[] {
  const batches: Batch[] = [];
  const open: Batch[] = [];
  for (const task of tasks) {
    for (const part of task.parts) {
      const bytes = part.length * part.type.width;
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

export class FusionBuffer {
  readonly #scratch: Scratch;
  /**
   * By element type, a view for each tensor of the last batch. Making one costs more than copying a small tensor, and
   * the next step's batch is most often laid out alike.
   */
  readonly #views = new Map<DType, AnyElements[]>();

  constructor(team: Team, limit: number) {
    this.#scratch = new Scratch(team, limit);
  }

  get bytes(): number {
    return this.#scratch.bytes;
  }

  /** Copies the batch in, and returns it as one array. */
  pack({ parts, first, bytes }: Batch): AnyElements {
    if (bytes > this.bytes) this.#views.clear();
    const whole = this.#scratch.view(first.dtype, bytes / first.type.width);
    const views = this.#views.get(first.dtype) ?? [];
    this.#views.set(first.dtype, views);
    for (let index = 0, offset = 0; index < parts.length; offset += parts[index++].length) {
      const { data, length } = parts[index];
      if (index === views.length || views[index].length !== length) {
        views.length = index;
        views.push(whole.subarray(offset, offset + length));
      }
      views[index].set(data as never);
    }
    return whole;
  }

  /** Copies out the batch that was last packed. */
  unpack({ parts, first }: Batch): void {
    const views = this.#views.get(first.dtype) as AnyElements[];
    for (let index = 0; index < parts.length; index++) parts[index].data.set(views[index] as never);
  }
}
