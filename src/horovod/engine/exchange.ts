// Moves the data of the operations that the ranks have agreed on.
import type { AnyElements } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import type { Team } from "../../collectives/team.ts";
import { CompressedExchange } from "../compression/exchange.ts";
import type { HorovodSettings } from "../config/settings.ts";
import { BUILT_IN_OPS, registeredReductions, type TensorReduction } from "../reductions.ts";
import type { Counters } from "../stats.ts";
import type { CycleRecord } from "../timeline.ts";
import { type FusedBatch, FusionBuffer, fuse } from "./fusion.ts";
import type { Submission, Tensor } from "./tensor-table.ts";

function clearResiduals(tensors: Tensor[]): void {
  for (const tensor of tensors) tensor.residual?.fill(0 as never);
}

export class TensorExchange {
  readonly #team: Team;
  readonly #settings: HorovodSettings["shared"];
  readonly #counters: Counters;
  readonly #fusionBuffer: FusionBuffer;
  readonly #compressed: CompressedExchange;

  constructor(team: Team, settings: HorovodSettings, counters: Counters, countExchange: (name: string) => number) {
    this.#team = team;
    this.#settings = settings.shared;
    this.#counters = counters;
    this.#fusionBuffer = new FusionBuffer(team, settings.fusionBufferBytes);
    this.#compressed = new CompressedExchange(team, settings, countExchange);
  }

  /** Collective. Leaves each submission's outcome in it, and rejects only when the team can no longer be used. */
  async run(submissions: Submission[], record: CycleRecord | undefined): Promise<void> {
    const [fusible, others] = this.#sort(submissions);
    for (const submission of others) await this.#runAlone(submission, record);
    for (const batch of fuse(fusible, this.#settings.fusionBytes)) {
      const { submission } = batch.first;
      const start = performance.now();
      const sizes = submission.compressedStep ? await this.#compressed.average(batch.tensors, record) : undefined;
      if (!sizes) await this.#runUncompressed(batch, record);
      if (submission.kind !== "broadcast") this.#count(batch.tensors, sizes, start);
    }
    record?.memory({ fusion_buffer: this.#fusionBuffer.bytes, compression_scratch: this.#compressed.scratchBytes });
  }

  /** This loop is kept out of `run`, as the JIT compiles async methods later and less well. */
  #sort(submissions: Submission[]): [fusible: Submission[], others: Submission[]] {
    const [fusible, others]: Submission[][] = [[], []];
    for (const submission of submissions) {
      if (submission.kind === "gradients") this.#compressed.schedule(submission);
      (submission.kind === "broadcast" || BUILT_IN_OPS.has(submission.op) ? fusible : others).push(submission);
    }
    return [fusible, others];
  }

  async #runUncompressed(batch: FusedBatch, record: CycleRecord | undefined): Promise<void> {
    const { tensors, first, bytes } = batch;
    const fused = tensors.length > 1;
    const data = fused ? this.#fusionBuffer.pack(batch) : first.data;
    if (fused) record?.mark(tensors, "MEMCPY_IN_FUSION_BUFFER");
    const op = BUILT_IN_OPS.get(first.submission.op);
    await (op ? this.#team.allreduce(data, op) : this.#team.broadcastInto(data, first.submission.root));
    record?.mark(tensors, op ? "ALLREDUCE" : "BROADCAST", { tensors: tensors.length, bytes });
    if (fused) {
      this.#fusionBuffer.unpack(batch);
      record?.mark(tensors, "MEMCPY_OUT_FUSION_BUFFER");
    }
    clearResiduals(tensors);
  }

  async #runAlone(submission: Submission, record: CycleRecord | undefined): Promise<void> {
    const team = this.#team;
    if (submission.kind === "allreduce") {
      for (const tensor of submission.tensors) await this.#reduceCustom(tensor);
    } else if (submission.kind === "allgather") {
      submission.result = (await team.allgatherFlat(submission.tensors[0].data)).data;
    } else if (submission.kind === "alltoall") {
      submission.result = await team.alltoallFlat(submission.tensors[0].data, submission.argument as number[]);
    } else {
      try {
        const { argument, root } = submission;
        submission.result = await (submission.kind === "broadcastObject"
          ? team.broadcast(argument, root)
          : team.allgather(argument));
      } catch (error) {
        // A value that cannot be sent rejects on every rank, and leaves the team in step.
        if (!(error instanceof DistributedError) || error.recoverable || error.requiresReinit) throw error;
        submission.failure = { error };
      }
    }
    record?.mark(submission.tensors.length > 0 ? submission.tensors : [submission], submission.kind.toUpperCase());
  }

  /** Every rank folds the same tensors in rank order, so all get the same bits. */
  async #reduceCustom(tensor: Tensor): Promise<void> {
    const { submission, length, data: total } = tensor;
    const start = performance.now();
    // A custom op has no known identity, so a rank in `join` adds no tensor, and needs no result.
    const { data } = await this.#team.allgatherFlat<AnyElements>(submission.isIdentity ? total.subarray(0, 0) : total);
    if (submission.isIdentity) return this.#count([tensor], undefined, start);
    const reduction = registeredReductions.get(
      this.#settings.customOps.get(submission.op) as string,
    ) as TensorReduction;
    const folded = data.subarray(0, length);
    try {
      for (let begin = length; begin < data.length; begin += length) {
        reduction(folded, data.subarray(begin, begin + length));
      }
      total.set(folded as never);
    } catch (error) {
      submission.failure = { error };
    }
    this.#count([tensor], undefined, start);
  }

  #count(tensors: Tensor[], compressedSizes: number[] | undefined, start: number): void {
    const counters = this.#counters;
    counters.allreduceExchanges++;
    counters.allreduceTimeSec += (performance.now() - start) / 1000;
    for (let index = 0; index < tensors.length; index++) {
      const { submission, length, type } = tensors[index];
      if (submission.isIdentity) continue;
      counters.allreduceOps++;
      counters.uncompressedBytes += length * type.width;
      counters.compressedBytes += compressedSizes?.[index] ?? length * type.width;
    }
  }
}
