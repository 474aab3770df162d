// A refused step tells the members only that they disagree, or that one has an error. They then allgather the details.
import { DistributedError, type ErrorKind } from "../base/errors.ts";
import { formatPes, show } from "../base/format.ts";
import { deserialize, serializeThrown } from "../codec/index.ts";
import { describeArguments, listPes, nameOf } from "./describe.ts";
import type { Stepper } from "./stepper.ts";
import { allgather } from "./values.ts";

/** What one member called, and its error if it has one. */
interface Account {
  readonly name: string;
  readonly passed: string;
  readonly failure?: { readonly kind: ErrorKind; readonly message: string; readonly cause: Uint8Array };
}

const MOST_SIDES = 4;
const LONGEST_MESSAGE = 2000;

export async function explainRefusal(stepper: Stepper, own?: { error: unknown }): Promise<never> {
  const { name, code, root, length, team } = stepper;
  stepper.onRefusal?.();
  stepper.onRefusal = undefined;
  const step = nameOf(code) === name ? "" : `${nameOf(code)} `;
  const passed = stepper.passed ?? step + describeArguments(code, root, length);
  const accounts = await allgather<Account>(stepper, { name, passed, failure: own && describeFailure(own.error) });
  const failed = accounts.flatMap(({ failure }, pe) => (failure ? [team.worldPes[pe]] : []));
  const first = accounts.find(({ failure }) => failure);
  if (!first?.failure) throw mismatch(stepper, accounts);
  const { kind, message, cause: bytes } = first.failure;
  const [source, ...others] = failed;
  const cause =
    own && source === team.runtime.pe ? own.error : deserialize(bytes, 0, bytes.length, { source, borrowed: null });
  const also = others.length > 0 ? ` (and on ${formatPes(others)})` : "";
  const text = `${stepper.title(first.name)} failed on ${listPes(stepper.team, [source])}${also}: ${message}`;
  throw new DistributedError(kind, text, { pes: failed, cause });
}

function describeFailure(error: unknown): Account["failure"] {
  const ours = error instanceof DistributedError;
  const message = ours ? error.message : error instanceof Error ? `${error.name}: ${error.message}` : show(error);
  return {
    kind: ours ? error.kind : "runtime",
    message: message.slice(0, LONGEST_MESSAGE),
    cause: serializeThrown(error),
  };
}

function mismatch(stepper: Stepper, accounts: Account[]): DistributedError {
  const sameName = accounts.every(({ name }) => name === stepper.name);
  const deed = ({ name, passed }: Account) => {
    if (sameName) return `passed ${passed}`;
    return name === "shutdown" ? "ended the program or called shutdown()" : `called ${name}(${passed})`;
  };
  const sides = [...Map.groupBy(stepper.team.worldPes, (_, pe) => deed(accounts[pe]))];
  const [first, ...rest] = sides.slice(0, MOST_SIDES).map(([text, pes]) => `${listPes(stepper.team, pes)} ${text}`);
  if (sides.length > MOST_SIDES) rest.push(`others differ in ${sides.length - MOST_SIDES} more ways`);
  const majority = sides.reduce((most, side) => (side[1].length > most[1].length ? side : most));
  const pes = sides.flatMap((side) => (side === majority ? [] : side[1])).sort((a, b) => a - b);
  const text = `${stepper.title(sameName ? stepper.name : "collective")}: ${first}, but ${rest.join(", and ")}`;
  return new DistributedError("parallelism", text, { pes });
}
