// A request describes one rank's named operation, without its data. The ranks negotiate by comparing requests.
import type { DType } from "../../base/dtype.ts";
import type { ErrorKind } from "../../base/errors.ts";
import { show } from "../../base/format.ts";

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
  readonly tensors: readonly Shape[];
  /** A bad argument, which travels so that every rank rejects. */
  readonly problem: { kind: ErrorKind; message: string } | undefined;
  /** A gradient holds a NaN or an infinity, so all ranks must send it uncompressed. */
  readonly nonFinite: boolean;
}

/** A copy with only the fields that travel. */
export function requestOf({ name, kind, op, root, tensors, problem, nonFinite }: Request): Request {
  const shapes = tensors.map(({ name, dtype, length }) => ({ name, dtype, length }));
  return { name, kind, op, root, tensors: shapes, problem, nonFinite };
}

function sameShape(first: Shape, second: Shape): boolean {
  return first.length === second.length && first.dtype === second.dtype && first.name === second.name;
}

export function sameRequest(first: Request, second: Request): boolean {
  if (first.kind !== second.kind || first.op !== second.op || first.root !== second.root) return false;
  if (first.tensors.length !== second.tensors.length) return false;
  for (let index = 0; index < first.tensors.length; index++) {
    if (!sameShape(first.tensors[index], second.tensors[index])) return false;
  }
  return true;
}

/** Describes `request` for an error, and names the first of its tensors that differs from `other`'s. */
export function describeBeside(request: Request, other: Request): string {
  const detail = request.kind.startsWith("broadcast") ? ` from root ${request.root}` : request.op && ` (${request.op})`;
  const { tensors } = request;
  const others = new Map(other.tensors.map((shape) => [shape.name, shape]));
  const odd = tensors.find((shape) => !others.has(shape.name) || !sameShape(shape, others.get(shape.name) as Shape));
  const format = ({ dtype, length }: Shape) => `${dtype}[${length === ANY_LENGTH ? "" : length}]`;
  if (request.kind.endsWith("Object")) return request.kind + detail;
  if (tensors[0]?.name === request.name) return `${request.kind}${detail} of ${format(tensors[0])}`;
  const count = `${tensors.length} tensor${tensors.length === 1 ? "" : "s"}`;
  return `${request.kind}${detail} of ${count}${odd ? ` with ${show(odd.name)} as ${format(odd)}` : ""}`;
}

/** Whether `rank` must supply data of its own for the request, which it cannot do from within `join`. */
export function needsOwnData({ kind, root }: Request, rank: number): boolean {
  return kind === "alltoall" || (kind.startsWith("broadcast") && root === rank);
}
