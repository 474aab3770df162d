// Averages gradients over the ranks while sending only their compressed forms.
import type { AnyElements, DType } from "../../base/dtype.ts";
import type { Team } from "../../collectives/team.ts";
import { native } from "../../native/index.ts";
import type { CompressionSettings, HorovodSettings } from "../config/settings.ts";
import { Scratch } from "../engine/scratch.ts";
import type { Part, Task } from "../engine/task.ts";
import type { CycleRecord } from "../timeline.ts";
import { BUCKET, compressorFor, type PackedCompressor, type SampledCompressor } from "./compressors.ts";

/** A range of one part. */
interface Piece {
  readonly index: number;
  readonly begin: number;
  readonly data: AnyElements;
}

function total(numbers: number[]): number {
  return numbers.reduce((sum, value) => sum + value, 0);
}

/** Cuts the parts, laid end to end, into `count` runs of about the same length. */
function cut(parts: Part[], count: number): Piece[][] {
  const runs = Array.from({ length: count }, (): Piece[] => []);
  const share = Math.ceil(total(parts.map((part) => part.length)) / count);
  let offset = 0;
  for (const [index, { data, length }] of parts.entries()) {
    for (let begin = 0; begin < length; ) {
      const run = Math.floor(offset / share);
      const piece = data.subarray(begin, begin + Math.ceil(((run + 1) * share - offset) / BUCKET) * BUCKET);
      runs[run].push({ index, begin, data: piece });
      begin += piece.length;
      offset += piece.length;
    }
  }
  return runs;
}

function pack(pieces: Piece[], buffer: AnyElements): void {
  let offset = 0;
  for (const { data } of pieces) {
    buffer.set(data as never, offset);
    offset += data.length;
  }
}

function unpack(buffer: AnyElements, parts: Part[]): void {
  let offset = 0;
  for (const { data } of parts) {
    data.set(buffer.subarray(offset, offset + data.length) as never);
    offset += data.length;
  }
}

/** A rank that has joined keeps no residual. */
function residualOf(part: Part): AnyElements {
  part.residual ??= part.data.slice();
  return part.residual;
}

export class CompressedExchange {
  readonly #team: Team;
  readonly #settings: CompressionSettings;
  readonly #shareScratch: boolean;
  readonly #compressor: PackedCompressor | SampledCompressor | undefined;
  readonly #countExchange: (name: string) => number;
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

  /** Decides, alike on every rank, whether this exchange is compressed. */
  schedule(task: Task): void {
    if (!this.#compressor) return;
    const { warmupSteps, period } = this.#settings;
    const step = this.#countExchange(task.name);
    if (step > warmupSteps && (step - warmupSteps) % period === 0 && !task.nonFinite) task.compressedStep = step;
  }

  /** Collective. Works in place on parts of one type, and resolves to the compressed size of each. */
  average(parts: Part[], record: CycleRecord | undefined): Promise<number[]> {
    const compressor = this.#compressor as PackedCompressor | SampledCompressor;
    return "draw" in compressor ? this.#sampled(compressor, parts, record) : this.#packed(compressor, parts, record);
  }

  async #sampled(compressor: SampledCompressor, parts: Part[], record: CycleRecord | undefined): Promise<number[]> {
    const positions = parts.map((part) => compressor.draw(part.length, this.#seed(part, "all")));
    const sent = this.#view("payload", parts[0], parts[0].dtype, total(positions.map((drawn) => drawn.length)));
    let offset = 0;
    const values = positions.map(({ length }) => {
      offset += length;
      return sent.subarray(offset - length, offset);
    });
    for (const [index, part] of parts.entries()) {
      native.gradientTake(part.data, positions[index], values[index], residualOf(part));
    }
    record?.mark(parts, "COMPRESS");
    await this.#team.allreduce(sent, "mean");
    record?.mark(parts, "ALLREDUCE", { tensors: parts.length, bytes: sent.byteLength });
    for (const [index, part] of parts.entries()) native.gradientSpread(part.data, positions[index], values[index]);
    record?.mark(parts, "DECOMPRESS");
    return values.map((chosen) => chosen.byteLength);
  }

  async #packed(compressor: PackedCompressor, parts: Part[], record: CycleRecord | undefined): Promise<number[]> {
    const team = this.#team;
    const { dtype } = parts[0];
    const limit = total(parts.map((part) => compressor.payloadLimit(part.data)));
    // Sending a payload to every rank costs more with each rank, and soon more than sending the tensors whole. From
    // there on each rank sums one run, and shares the result.
    const shared = compressor.divisible && (team.size - 1) * limit > total(parts.map((part) => part.data.byteLength));
    const runs = cut(parts, shared ? team.size : 1);

    const room = this.#view("payload", parts[0], "u8", limit);
    const sizes = parts.map(() => 0);
    let bytes = 0;
    const compress = ({ index, begin, data }: Piece) => {
      const part = parts[index];
      const residual = residualOf(part).subarray(begin, begin + data.length);
      const scratch = this.#view("selection", part, dtype, compressor.needsScratch ? data.length : 0);
      const seed = this.#seed(part, `${team.pe} ${begin}`);
      const size = compressor.compress(data, residual, scratch, room.subarray(bytes), seed);
      sizes[index] += size;
      bytes += size;
      return size;
    };
    const counts = runs.map((run) => total(run.map(compress)));
    record?.mark(parts, "COMPRESS");

    const payload = room.subarray(0, bytes);
    const received = await (shared ? team.alltoallFlat(payload, counts) : team.allgatherFlat(payload));
    const own = runs[shared ? team.pe : 0];
    record?.mark(parts, "ALLREDUCE", { tensors: parts.length, bytes });
    this.#sum(compressor, received.data, own);
    record?.mark(parts, "DECOMPRESS");

    if (shared) {
      const sums = this.#view("payload", parts[0], dtype, total(own.map((piece) => piece.data.length)));
      pack(own, sums);
      unpack((await team.allgatherFlat<AnyElements>(sums)).data, parts);
      record?.mark(parts, "ALLGATHER", { bytes: sums.byteLength });
    }
    return sizes;
  }

  /** Adds in rank order, so that every rank and every run gets the same bits. */
  #sum(compressor: PackedCompressor, payloads: Uint8Array, pieces: Piece[]): void {
    for (const { data } of pieces) data.fill(0 as never);
    for (let rank = 0, offset = 0; rank < this.#team.size; rank++) {
      for (const { data } of pieces) offset += compressor.addDecompressed(payloads.subarray(offset), data);
    }
    for (const { data } of pieces) native.gradientDivide(data, this.#team.size);
  }

  #seed(part: Part, scope: string): number {
    return Bun.hash.xxHash32(`${this.#settings.seed} ${part.task.compressedStep} ${scope} ${part.name}`);
  }

  #view<D extends DType>(purpose: string, part: Part, dtype: D, length: number): AnyElements<D> {
    const key = this.#shareScratch ? purpose : `${purpose} ${part.name}`;
    const scratch = this.#scratch.get(key) ?? new Scratch(this.#team, Infinity);
    this.#scratch.set(key, scratch);
    return scratch.view(dtype, length);
  }
}
