// The tensor table: this rank's pending operations, and all else that the engine knows about each name.
import { type AnyElements, type ElementType, elementType, elementTypeOf } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import type { Kind, Request, Shape } from "./request.ts";

/** One name's state, kept together so that a submission costs one look-up. */
export class TableEntry {
  /** This rank's operation, until it settles. */
  submission: Submission | undefined;
  /** Its slot in the response cache. */
  slot: number | undefined;
  /** The group of names with which it was last submitted. */
  step: SteadyStep | undefined;

  constructor(readonly text: string) {}
}

/** Shared by the names that were submitted in one cycle. */
export interface SteadyStep {
  readonly size: number;
  /** How many more cycles it may end early. It is 0 until two cycles have held exactly these names. */
  credit: number;
}

export interface Tensor extends Shape {
  readonly type: ElementType;
  data: AnyElements;
  /** For a compressed gradient: what earlier exchanges did not send. `data` already includes it. */
  residual: AnyElements | undefined;
  readonly submission: Submission;
}

function ignore(): void {}

const NO_TENSORS: Tensor[] = [];

/** One rank's operation: its request, its data and its outcome. */
export class Submission implements Request {
  readonly name: string;
  op = "";
  root = 0;
  tensors = NO_TENSORS;
  problem: Request["problem"];
  nonFinite = false;
  /** An object to send, or alltoall's counts. */
  argument: unknown;
  /** The number of this exchange of gradients if it is to be compressed, and else 0. */
  compressedStep = 0;
  /** Whether it holds only identity elements, as this rank is in `join`. */
  isIdentity = false;
  /** Whether the ranks have agreed to run it. */
  agreed = false;
  readonly submittedAt = performance.now();
  result: unknown;
  /** An error of this operation alone, which every rank has. The engine goes on. */
  failure: { error: unknown } | undefined;
  resolve: (result: never) => void = ignore;
  reject: (error: unknown) => void = ignore;

  constructor(
    readonly kind: Kind,
    readonly entry: TableEntry,
  ) {
    this.name = entry.text;
  }

  promise<R>(): Promise<R> {
    return new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
  }

  settle(): void {
    if (this.failure) this.reject(this.failure.error);
    else this.resolve(this.result as never);
  }

  add(name: string, data: unknown): Tensor {
    const type = elementTypeOf(data);
    if (!type) throw new DistributedError("tensor", `${show(name)} must be a typed array, but is ${show(data)}`);
    const elements = data as AnyElements;
    const { length } = elements;
    const tensor = { name, dtype: type.name, length, type, data: elements, residual: undefined, submission: this };
    // Most submissions have one tensor, and a literal is much quicker than a first push.
    if (this.tensors === NO_TENSORS) this.tensors = [tensor];
    else this.tensors.push(tensor);
    return tensor;
  }
}

/** A name is kept while it is pending or cached. */
export class TensorTable {
  /** Oldest first. */
  pending: Submission[] = [];
  readonly #known = new Map<string, TableEntry>();

  /** Adds the name if it is new. */
  entry(text: string): TableEntry {
    let name = this.#known.get(text);
    if (!name) {
      name = new TableEntry(text);
      this.#known.set(text, name);
    }
    return name;
  }

  submissionOf(text: string): Submission | undefined {
    return this.#known.get(text)?.submission;
  }

  add(submission: Submission): void {
    submission.entry.submission = submission;
    this.pending.push(submission);
  }

  /** Frees the names of these submissions. Identity submissions among them were never pending. */
  remove(submissions: readonly Submission[]): void {
    let left = this.pending.length;
    for (const submission of submissions) {
      if (submission.entry.submission === submission) {
        submission.entry.submission = undefined;
        left--;
      }
      this.forgetIfUnused(submission.entry);
    }
    this.pending = left === 0 ? [] : this.pending.filter((submission) => submission.entry.submission === submission);
  }

  forgetIfUnused(name: TableEntry): void {
    if (name.submission || name.slot !== undefined || this.#known.get(name.text) !== name) return;
    this.#known.delete(name.text);
  }
}

/** The tensors of a record in an order that all ranks share. `what` names the record. */
export function sortedEntries(tensors: unknown, what: string): [string, unknown][] {
  if (!Array.isArray(tensors) && Object.prototype.toString.call(tensors) !== "[object Object]") {
    throw new DistributedError("tensor", `${what} must be a record or array of typed arrays, but is ${show(tensors)}`);
  }
  return Object.entries(tensors as object).sort(([first], [second]) => (first < second ? -1 : 1));
}

/** The element that changes no result of a built-in reduction. */
function identityOf(op: string, { big, width, min, max }: ElementType): number | bigint {
  if (!big) return op === "min" ? max : op === "max" ? min : Number(op === "product");
  // The `min` and `max` of a 64-bit type are only its safe integers.
  const limit = 1n << BigInt(8 * width - Number(min < 0));
  return op === "min" ? limit - 1n : op === "max" && min < 0 ? -limit : BigInt(op === "product");
}

/** The submission with which a rank in `join` takes part in the others' request. */
export function identitySubmission(entry: TableEntry, request: Request): Submission {
  const submission = new Submission(request.kind, entry);
  submission.op = request.op;
  submission.root = request.root;
  submission.isIdentity = true;
  for (const { name, dtype, length } of request.tensors) {
    const type = elementType(dtype);
    submission.add(name, new type.Array(Math.max(length, 0)).fill(identityOf(request.op, type) as never));
  }
  return submission;
}
