// The wire format of the launcher's protocol and the rendezvous: one JSON object a line, checked against a schema.
// The checks are our own because loading zod would take as long as starting a job.

/** Cuts a stream of text into lines. */
export class LineSplitter {
  #partial = "";

  /** An unfinished line is cut once it is longer than `limit`, so that a peer cannot fill this process's memory. */
  constructor(public limit: number = 2 ** 28) {}

  /** The lines that `text` completes, without their newlines. */
  take(text: string): string[] {
    const lines = text.split("\n");
    lines[0] = this.#partial + lines[0];
    this.#partial = (lines.at(-1) as string).length > this.limit ? "" : (lines.pop() as string);
    return lines;
  }
}

export type Check<T> = (value: unknown) => value is T;
export type Checked<C> = C extends Check<infer T> ? T : never;

type Fields = Record<string, Check<unknown>>;
type OptionalKey<F> = { [K in keyof F]: undefined extends Checked<F[K]> ? K : never }[keyof F];
type Shape<F> = { [K in Exclude<keyof F, OptionalKey<F>>]: Checked<F[K]> } & { [K in OptionalKey<F>]?: Checked<F[K]> };

/** A schema gives the fields of each type of message. This is the union of its messages. */
export type MessageOf<Schema> = { [T in keyof Schema]: { type: T } & Shape<Schema[T]> }[keyof Schema];

export const isText = (value: unknown): value is string => typeof value === "string";
export const isFlag = (value: unknown): value is boolean => typeof value === "boolean";
export const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;
const isObject = (value: unknown): value is Record<string, unknown> => typeof value === "object" && value !== null;

export function between(min: number, max: number): Check<number> {
  return (value): value is number => typeof value === "number" && value >= min && value <= max;
}

export function optional<T>(check: Check<T>): Check<T | undefined> {
  return (value) => value === undefined || check(value);
}

export function listOf<T>(check: Check<T>): Check<T[]> {
  return (value): value is T[] => Array.isArray(value) && value.every(check);
}

export function recordOf<T>(check: Check<T>): Check<Record<string, T>> {
  return (value): value is Record<string, T> => isObject(value) && Object.values(value).every(check);
}

export function shape<F extends Fields>(fields: F): Check<Shape<F>> {
  return (value): value is Shape<F> => isObject(value) && Object.keys(fields).every((key) => fields[key](value[key]));
}

/** Undefined if the text is not JSON. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Undefined if the line is not one of the schema's messages. */
export function parseMessage<S extends Record<string, Fields>>(schema: S, line: string): MessageOf<S> | undefined {
  const value = parseJson(line);
  if (!isObject(value) || !isText(value.type) || !Object.hasOwn(schema, value.type)) return undefined;
  return shape(schema[value.type])(value) ? (value as MessageOf<S>) : undefined;
}
