// A named operation: the request that ranks compare, and the task that holds one rank's data for it.
import { type AnyElements, type DType, type ElementType, elementType, elementTypeOf } from "../../base/dtype.ts";
import { DistributedError, type ErrorKind } from "../../base/errors.ts";
import { show } from "../../base/format.ts";
import type { Name } from "./names.ts";

export type Kind =
  "allreduce" | "gradients" | "broadcast" | "allgather" | "alltoall" | "broadcastObject" | "allgatherObject";

/** The length of a tensor that each rank may size as it likes. */
export const ANY_LENGTH = -1;

export interface Shape {
  readonly name: string;
  readonly dtype: DType;
  length: number;
}

export interface Request {
  readonly name: string;
  readonly kind: Kind;
  readonly op: string;
  readonly root: number;
  readonly parts: readonly Shape[];
  /** A bad argument, which travels so that every rank rejects. */
  readonly problem: { kind: ErrorKind; message: string } | undefined;
  /** A gradient holds a NaN or an infinity, so all ranks must send it whole. */
  readonly nonFinite: boolean;
}

export interface Part extends Shape {
  readonly type: ElementType;
  data: AnyElements;
  /** Of a gradient under compression: what earlier exchanges did not send. `data` already includes it. */
  residual: AnyElements | undefined;
  readonly task: Task;
}

function ignore(): void {}

const NO_PARTS: Part[] = [];

export class Task implements Request {
  readonly name: string;
  op = "";
  root = 0;
  parts = NO_PARTS;
  problem: Request["problem"];
  nonFinite = false;
  /** An object to send, or alltoall's counts. */
  argument: unknown;
  /** The number of this exchange of gradients if it is to be compressed, and else 0. */
  compressedStep = 0;
  /** It holds no data of this rank's, which has joined. */
  standIn = false;
  agreed = false;
  readonly submittedAt = performance.now();
  result: unknown;
  /** What this task alone failed with, on every rank. */
  failure: { error: unknown } | undefined;
  resolve: (result: never) => void = ignore;
  reject: (error: unknown) => void = ignore;

  constructor(
    readonly kind: Kind,
    readonly entry: Name,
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

  add(name: string, data: unknown): Part {
    const type = elementTypeOf(data);
    if (!type) throw new DistributedError("tensor", `${show(name)} must be a typed array, but is ${show(data)}`);
    const elements = data as AnyElements;
    const { length } = elements;
    const part = { name, dtype: type.name, length, type, data: elements, residual: undefined, task: this };
    // Most tasks have one part, and a literal is much quicker than a first push.
    if (this.parts === NO_PARTS) this.parts = [part];
    else this.parts.push(part);
    return part;
  }
}

/** The tensors of a record in an order that all ranks share. `what` names the record. */
export function sortedEntries(tensors: unknown, what: string): [string, unknown][] {
  if (!Array.isArray(tensors) && Object.prototype.toString.call(tensors) !== "[object Object]") {
    throw new DistributedError("tensor", `${what} must be a record or array of typed arrays, but is ${show(tensors)}`);
  }
  return Object.entries(tensors as object).sort(([first], [second]) => (first < second ? -1 : 1));
}

export function requestOf({ name, kind, op, root, parts, problem, nonFinite }: Task): Request {
  const shapes = parts.map(({ name, dtype, length }) => ({ name, dtype, length }));
  return { name, kind, op, root, parts: shapes, problem, nonFinite };
}

function sameShape(first: Shape, second: Shape): boolean {
  return first.length === second.length && first.dtype === second.dtype && first.name === second.name;
}

export function sameRequest(first: Request, second: Request): boolean {
  if (first.kind !== second.kind || first.op !== second.op || first.root !== second.root) return false;
  if (first.parts.length !== second.parts.length) return false;
  for (let index = 0; index < first.parts.length; index++) {
    if (!sameShape(first.parts[index], second.parts[index])) return false;
  }
  return true;
}

/** `request` as an error shows it, dwelling on a tensor that `other` does not have. */
export function describeBeside(request: Request, other: Request): string {
  const detail = request.kind.startsWith("broadcast") ? ` from root ${request.root}` : request.op && ` (${request.op})`;
  const { parts } = request;
  const others = new Map(other.parts.map((shape) => [shape.name, shape]));
  const odd = parts.find((shape) => !others.has(shape.name) || !sameShape(shape, others.get(shape.name) as Shape));
  const format = ({ dtype, length }: Shape) => `${dtype}[${length === ANY_LENGTH ? "" : length}]`;
  if (request.kind.endsWith("Object")) return request.kind + detail;
  if (parts[0]?.name === request.name) return `${request.kind}${detail} of ${format(parts[0])}`;
  const count = `${parts.length} tensor${parts.length === 1 ? "" : "s"}`;
  return `${request.kind}${detail} of ${count}${odd ? ` with ${show(odd.name)} as ${format(odd)}` : ""}`;
}

/** The element that changes no result of a built-in reduction. */
function identityOf(op: string, { big, width, min, max }: ElementType): number | bigint {
  if (!big) return op === "min" ? max : op === "max" ? min : Number(op === "product");
  // The `min` and `max` of a 64-bit type are only its safe integers.
  const limit = 1n << BigInt(8 * width - Number(min < 0));
  return op === "min" ? limit - 1n : op === "max" && min < 0 ? -limit : BigInt(op === "product");
}

/** The task with which a rank that has joined takes part in the others' request. */
export function standInFor(entry: Name, request: Request): Task {
  const task = new Task(request.kind, entry);
  task.op = request.op;
  task.root = request.root;
  task.standIn = true;
  for (const { name, dtype, length } of request.parts) {
    const type = elementType(dtype);
    task.add(name, new type.Array(Math.max(length, 0)).fill(identityOf(request.op, type) as never));
  }
  return task;
}

/** Whether `rank` cannot take part in the request once it has joined. */
export function needsOwnTask({ kind, root }: Request, rank: number): boolean {
  return kind === "alltoall" || (kind.startsWith("broadcast") && root === rank);
}
