// Averages compressed gradients, with error feedback. Values at shared random positions take an allreduce. Other
// payloads take an allgather, or a reduce-scatter by alltoall and then an allgather where that sends less.
import type { AnyElements, DType } from "../../base/dtype.ts";
import { BUCKET } from "../../base/generated/compressor.ts";
import type { Team } from "../../collectives/team.ts";
import { native } from "../../native/index.ts";
import type { CompressionSettings, HorovodSettings } from "../config/settings.ts";
import { Scratch } from "../engine/scratch.ts";
import type { Submission, Tensor } from "../engine/tensor-table.ts";
import type { CycleRecord } from "../timeline.ts";
import { type Compressor, compressorFor, type PackedCompressor, type SampledCompressor } from "./compressors.ts";

/** A range of one tensor. */
interface Piece {
  readonly index: number;
  readonly begin: number;
  readonly data: AnyElements;
}

function total(numbers: number[]): number {
  return numbers.reduce((sum, value) => sum + value, 0);
}

/** Cuts the tensors, laid end to end, into `count` shards of about the same length. */
function cut(tensors: Tensor[], count: number): Piece[][] {
  const shards = Array.from({ length: count }, (): Piece[] => []);
  const share = Math.ceil(total(tensors.map((tensor) => tensor.length)) / count);
  let offset = 0;
  for (const [index, { data, length }] of tensors.entries()) {
    for (let begin = 0; begin < length; ) {
      const shard = Math.floor(offset / share);
      const piece = data.subarray(begin, begin + Math.ceil(((shard + 1) * share - offset) / BUCKET) * BUCKET);
      shards[shard].push({ index, begin, data: piece });
      begin += piece.length;
      offset += piece.length;
    }
  }
  return shards;
}

function pack(pieces: Piece[], buffer: AnyElements): void {
  let offset = 0;
  for (const { data } of pieces) {
    buffer.set(data as never, offset);
    offset += data.length;
  }
}

function unpack(buffer: AnyElements, tensors: Tensor[]): void {
  let offset = 0;
  for (const { data } of tensors) {
    data.set(buffer.subarray(offset, offset + data.length) as never);
    offset += data.length;
  }
}

/** A rank in `join` has no residual, so it gets one to throw away. */
function residualOf(tensor: Tensor): AnyElements {
  tensor.residual ??= tensor.data.slice();
  return tensor.residual;
}

export class CompressedExchange {
  readonly #team: Team;
  readonly #settings: CompressionSettings;
  readonly #shareScratch: boolean;
  readonly #compressor: Compressor | undefined;
  readonly #countExchange: (name: string) => number;
  /** Payload buffers, by the name of a batch's first tensor, or one for all under the empty name. */
  readonly #scratch = new Map<string, Scratch>();

  /** `countExchange` gives the number of the named optimizer's next exchange, from 1. */
  constructor(team: Team, settings: HorovodSettings, countExchange: (name: string) => number) {
    this.#countExchange = countExchange;
    this.#team = team;
    this.#settings = settings.shared.compression;
    this.#shareScratch = settings.shareScratch;
    this.#compressor = compressorFor(this.#settings);
  }

  get scratchBytes(): number {
    return total([...this.#scratch.values()].map((scratch) => scratch.bytes));
  }

  /** Decides, in the same way on every rank, whether this exchange is compressed. */
  schedule(submission: Submission): void {
    if (!this.#compressor) return;
    const { warmupSteps, period } = this.#settings;
    const step = this.#countExchange(submission.name);
    if (step > warmupSteps && (step - warmupSteps) % period === 0 && !submission.nonFinite)
      submission.compressedStep = step;
  }

  /** Collective. Works in place on tensors of one type, and resolves to the compressed size of each. */
  average(tensors: Tensor[], record: CycleRecord | undefined): Promise<number[]> {
    const compressor = this.#compressor as Compressor;
    return "draw" in compressor
      ? this.#sampled(compressor, tensors, record)
      : this.#packed(compressor, tensors, record);
  }

  async #sampled(compressor: SampledCompressor, tensors: Tensor[], record: CycleRecord | undefined): Promise<number[]> {
    const positions = tensors.map((tensor) => compressor.draw(tensor.length, this.#seed(tensor, "all")));
    const sent = this.#view(tensors[0], tensors[0].dtype, total(positions.map((drawn) => drawn.length)));
    let offset = 0;
    const values = positions.map(({ length }) => {
      offset += length;
      return sent.subarray(offset - length, offset);
    });
    for (const [index, tensor] of tensors.entries()) {
      native.gradientTake(tensor.data, positions[index], values[index], residualOf(tensor));
    }
    record?.mark(tensors, "COMPRESS");
    await this.#team.allreduce(sent, "mean");
    record?.mark(tensors, "ALLREDUCE", { tensors: tensors.length, bytes: sent.byteLength });
    for (const [index, tensor] of tensors.entries())
      native.gradientSpread(tensor.data, positions[index], values[index]);
    record?.mark(tensors, "DECOMPRESS");
    return values.map((chosen) => chosen.byteLength);
  }

  async #packed(compressor: PackedCompressor, tensors: Tensor[], record: CycleRecord | undefined): Promise<number[]> {
    const team = this.#team;
    const { dtype } = tensors[0];
    const limit = total(tensors.map((tensor) => compressor.payloadLimit(tensor.data)));
    // Sending a payload to every rank costs more with each rank, and soon more than sending the tensors
    // uncompressed. From there on each rank sums one shard, and an allgather spreads the sums.
    const sharded =
      compressor.divisible && (team.size - 1) * limit > total(tensors.map((tensor) => tensor.data.byteLength));
    const shards = cut(tensors, sharded ? team.size : 1);

    const room = this.#view(tensors[0], "u8", limit);
    const sizes = tensors.map(() => 0);
    let bytes = 0;
    const compress = ({ index, begin, data }: Piece) => {
      const tensor = tensors[index];
      const residual = residualOf(tensor).subarray(begin, begin + data.length);
      const seed = this.#seed(tensor, `${team.pe} ${begin}`);
      const size = compressor.compress(data, residual, room.subarray(bytes), seed);
      sizes[index] += size;
      bytes += size;
      return size;
    };
    const counts = shards.map((shard) => total(shard.map(compress)));
    record?.mark(tensors, "COMPRESS");

    const payload = room.subarray(0, bytes);
    const received = await (sharded ? team.alltoallFlat(payload, counts) : team.allgatherFlat(payload));
    const own = shards[sharded ? team.pe : 0];
    record?.mark(tensors, "ALLREDUCE", { tensors: tensors.length, bytes });
    this.#sum(compressor, received.data, own);
    record?.mark(tensors, "DECOMPRESS");

    if (sharded) {
      const sums = this.#view(tensors[0], dtype, total(own.map((piece) => piece.data.length)));
      pack(own, sums);
      unpack((await team.allgatherFlat<AnyElements>(sums)).data, tensors);
      record?.mark(tensors, "ALLGATHER", { bytes: sums.byteLength });
    }
    return sizes;
  }

  /** Adds in rank order, so that every rank, in every run of the job, gets the same bits. */
  #sum(compressor: PackedCompressor, payloads: Uint8Array, pieces: Piece[]): void {
    for (const { data } of pieces) data.fill(0 as never);
    for (let rank = 0, offset = 0; rank < this.#team.size; rank++) {
      for (const { data } of pieces) offset += compressor.addDecompressed(payloads.subarray(offset), data);
    }
    for (const { data } of pieces) native.gradientDivide(data, this.#team.size);
  }

  #seed(tensor: Tensor, scope: string): number {
    return Bun.hash.xxHash32(`${this.#settings.seed} ${tensor.submission.compressedStep} ${scope} ${tensor.name}`);
  }

  #view<D extends DType>(tensor: Tensor, dtype: D, length: number): AnyElements<D> {
    const key = this.#shareScratch ? "" : tensor.name;
    const scratch = this.#scratch.get(key) ?? new Scratch(this.#team, Infinity);
    this.#scratch.set(key, scratch);
    return scratch.view(dtype, length);
  }
}
