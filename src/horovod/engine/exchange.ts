// Moves the data of the operations that the ranks have agreed on.
import type { AnyElements } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import type { Team } from "../../collectives/team.ts";
import { CompressedExchange } from "../compression/exchange.ts";
import type { HorovodSettings } from "../config/settings.ts";
import { BUILT_IN_OPS, registeredReductions, type TensorReduction } from "../reductions.ts";
import type { Counters } from "../stats.ts";
import type { CycleRecord } from "../timeline.ts";
import { type Batch, FusionBuffer, fuse } from "./fusion.ts";
import type { Part, Task } from "./task.ts";

function clearResiduals(parts: Part[]): void {
  for (const part of parts) part.residual?.fill(0 as never);
}

export class Exchange {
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

  /** Collective. Leaves each task's outcome in it, and rejects only when the team can no longer be used. */
  async run(tasks: Task[], record: CycleRecord | undefined): Promise<void> {
    const [fusible, others] = this.#sort(tasks);
    for (const task of others) await this.#runAlone(task, record);
    for (const batch of fuse(fusible, this.#settings.fusionBytes)) {
      const { task } = batch.first;
      const start = performance.now();
      const sizes = task.compressedStep ? await this.#compressed.average(batch.parts, record) : undefined;
      if (!sizes) await this.#runWhole(batch, record);
      if (task.kind !== "broadcast") this.#count(batch.parts, sizes, start);
    }
    record?.memory({ fusion_buffer: this.#fusionBuffer.bytes, compression_scratch: this.#compressed.scratchBytes });
  }

  /** Loops over all tasks stay out of async methods, which the JIT is slow to compile and runs slower. */
  #sort(tasks: Task[]): [fusible: Task[], others: Task[]] {
    const [fusible, others]: Task[][] = [[], []];
    for (const task of tasks) {
      if (task.kind === "gradients") this.#compressed.schedule(task);
      (task.kind === "broadcast" || BUILT_IN_OPS.has(task.op) ? fusible : others).push(task);
    }
    return [fusible, others];
  }

  async #runWhole(batch: Batch, record: CycleRecord | undefined): Promise<void> {
    const { parts, first, bytes } = batch;
    const fused = parts.length > 1;
    const data = fused ? this.#fusionBuffer.pack(batch) : first.data;
    if (fused) record?.mark(parts, "MEMCPY_IN_FUSION_BUFFER");
    const op = BUILT_IN_OPS.get(first.task.op);
    await (op ? this.#team.allreduce(data, op) : this.#team.broadcastInto(data, first.task.root));
    record?.mark(parts, op ? "ALLREDUCE" : "BROADCAST", { tensors: parts.length, bytes });
    if (fused) {
      this.#fusionBuffer.unpack(batch);
      record?.mark(parts, "MEMCPY_OUT_FUSION_BUFFER");
    }
    clearResiduals(parts);
  }

  async #runAlone(task: Task, record: CycleRecord | undefined): Promise<void> {
    const team = this.#team;
    if (task.kind === "allreduce") {
      for (const part of task.parts) await this.#reduceCustom(part);
    } else if (task.kind === "allgather") {
      task.result = (await team.allgatherFlat(task.parts[0].data)).data;
    } else if (task.kind === "alltoall") {
      task.result = await team.alltoallFlat(task.parts[0].data, task.argument as number[]);
    } else {
      try {
        const { argument, root } = task;
        task.result = await (task.kind === "broadcastObject"
          ? team.broadcast(argument, root)
          : team.allgather(argument));
      } catch (error) {
        // A value that cannot be sent rejects on every rank, and leaves the team in step.
        if (!(error instanceof DistributedError) || error.recoverable || error.requiresReinit) throw error;
        task.failure = { error };
      }
    }
    record?.mark(task.parts.length > 0 ? task.parts : [task], task.kind.toUpperCase());
  }

  /** Every rank folds the same tensors in rank order, so all get the same bits. */
  async #reduceCustom(part: Part): Promise<void> {
    const { task, length, data: total } = part;
    const start = performance.now();
    // A custom op has no known identity, so a rank that has joined adds no tensor, and needs no result.
    const { data } = await this.#team.allgatherFlat<AnyElements>(task.standIn ? total.subarray(0, 0) : total);
    if (task.standIn) return this.#count([part], undefined, start);
    const reduction = registeredReductions.get(this.#settings.customOps.get(task.op) as string) as TensorReduction;
    const folded = data.subarray(0, length);
    try {
      for (let begin = length; begin < data.length; begin += length) {
        reduction(folded, data.subarray(begin, begin + length));
      }
      total.set(folded as never);
    } catch (error) {
      task.failure = { error };
    }
    this.#count([part], undefined, start);
  }

  #count(parts: Part[], compressedSizes: number[] | undefined, start: number): void {
    const counters = this.#counters;
    counters.allreduceExchanges++;
    counters.allreduceTimeSec += (performance.now() - start) / 1000;
    for (let index = 0; index < parts.length; index++) {
      const { task, length, type } = parts[index];
      if (task.standIn) continue;
      counters.allreduceOps++;
      counters.uncompressedBytes += length * type.width;
      counters.compressedBytes += compressedSizes?.[index] ?? length * type.width;
    }
  }
}
