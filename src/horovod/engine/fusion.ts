// Tensor fusion: small tensors are copied into one buffer, so that one collective serves them all.
import type { AnyElements, DType } from "../../base/dtype.ts";
import type { Team } from "../../collectives/team.ts";
import { Scratch } from "./scratch.ts";
import type { Submission, Tensor } from "./tensor-table.ts";

export interface FusedBatch {
  readonly tensors: Tensor[];
  /** All tensors of the batch have this one's type, op and root, and are compressed if it is. */
  readonly first: Tensor;
  bytes: number;
}

function canFuse(first: Tensor, second: Tensor): boolean {
  const [a, b] = [first.submission, second.submission];
  // A broadcast has no op, so the op tells broadcasts from reductions.
  return first.type === second.type && a.op === b.op && a.root === b.root && !a.compressedStep === !b.compressedStep;
}

/** Groups the tensors into batches of at most `limit` bytes. A larger tensor gets a batch to itself. */
export function fuse(submissions: Submission[], limit: number): FusedBatch[] {
  const batches: FusedBatch[] = [];
  const open: FusedBatch[] = [];
  for (const submission of submissions) {
    for (const tensor of submission.tensors) {
      const bytes = tensor.length * tensor.type.width;
      let place = 0;
      while (place < open.length && !canFuse(open[place].first, tensor)) place++;
      if (place < open.length && open[place].bytes + bytes <= limit) {
        open[place].tensors.push(tensor);
        open[place].bytes += bytes;
      } else {
        const batch = { tensors: [tensor], first: tensor, bytes };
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
   * By element type, a view for each tensor of the last batch. Making a view costs more than copying a small tensor,
   * and the next step's batch is most often laid out alike.
   */
  readonly #views = new Map<DType, AnyElements[]>();

  constructor(team: Team, limit: number) {
    this.#scratch = new Scratch(team, limit);
  }

  get bytes(): number {
    return this.#scratch.bytes;
  }

  /** Copies the batch in, and returns it as one array. */
  pack({ tensors, first, bytes }: FusedBatch): AnyElements {
    if (bytes > this.bytes) this.#views.clear();
    const whole = this.#scratch.view(first.dtype, bytes / first.type.width);
    const views = this.#views.get(first.dtype) ?? [];
    this.#views.set(first.dtype, views);
    for (let index = 0, offset = 0; index < tensors.length; offset += tensors[index++].length) {
      const { data, length } = tensors[index];
      if (index === views.length || views[index].length !== length) {
        views.length = index;
        views.push(whole.subarray(offset, offset + length));
      }
      views[index].set(data as never);
    }
    return whole;
  }

  /** Copies out the batch that was last packed. */
  unpack({ tensors, first }: FusedBatch): void {
    const views = this.#views.get(first.dtype) as AnyElements[];
    for (let index = 0; index < tensors.length; index++) tensors[index].data.set(views[index] as never);
  }
}
