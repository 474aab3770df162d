// When members disagree or one has an error, all learn only that much. They then tell each other the details.
import { DistributedError, type ErrorKind } from "../base/errors.ts";
import { formatPes, show } from "../base/format.ts";
import { decode, encodeThrown } from "../codec/index.ts";
import type { Channel } from "./channel.ts";
import { describeArguments, nameOf } from "./signature.ts";
import { allgather } from "./values.ts";

/** One member's side. */
interface Account {
  readonly name: string;
  readonly passed: string;
  readonly failure?: { readonly kind: ErrorKind; readonly message: string; readonly cause: Uint8Array };
}

const MOST_SIDES = 4;
const LONGEST_MESSAGE = 2000;

export async function explainRefusal(channel: Channel, own?: { error: unknown }): Promise<never> {
  const { name, code, root, length, team } = channel;
  channel.onRefusal?.();
  channel.onRefusal = undefined;
  const step = nameOf(code) === name ? "" : `${nameOf(code)} `;
  const passed = channel.passed ?? step + describeArguments(code, root, length);
  const accounts = await allgather<Account>(channel, { name, passed, failure: own && describeFailure(own.error) });
  const failed = accounts.flatMap(({ failure }, pe) => (failure ? [team.worldPes[pe]] : []));
  const first = accounts.find(({ failure }) => failure);
  if (!first?.failure) throw mismatch(channel, accounts);
  const { kind, message, cause: bytes } = first.failure;
  const [source, ...others] = failed;
  const cause =
    own && source === team.runtime.pe ? own.error : decode(bytes, 0, bytes.length, { source, borrowed: null });
  const also = others.length > 0 ? ` (and on ${formatPes(others)})` : "";
  const text = `${channel.title(first.name)} failed on ${listPes(channel, [source])}${also}: ${message}`;
  throw new DistributedError(kind, text, { pes: failed, cause });
}

function describeFailure(error: unknown): Account["failure"] {
  const ours = error instanceof DistributedError;
  const message = ours ? error.message : error instanceof Error ? `${error.name}: ${error.message}` : show(error);
  return {
    kind: ours ? error.kind : "runtime",
    message: message.slice(0, LONGEST_MESSAGE),
    cause: encodeThrown(error),
  };
}

function mismatch(channel: Channel, accounts: Account[]): DistributedError {
  const sameName = accounts.every(({ name }) => name === channel.name);
  const deed = ({ name, passed }: Account) => {
    if (sameName) return `passed ${passed}`;
    return name === "shutdown" ? "ended the program or called shutdown()" : `called ${name}(${passed})`;
  };
  const sides = [...Map.groupBy(channel.team.worldPes, (_, pe) => deed(accounts[pe]))];
  const [first, ...rest] = sides.slice(0, MOST_SIDES).map(([text, pes]) => `${listPes(channel, pes)} ${text}`);
  if (sides.length > MOST_SIDES) rest.push(`others differ in ${sides.length - MOST_SIDES} more ways`);
  const majority = sides.reduce((most, side) => (side[1].length > most[1].length ? side : most));
  const pes = sides.flatMap((side) => (side === majority ? [] : side[1])).sort((a, b) => a - b);
  const text = `${channel.title(sameName ? channel.name : "collective")}: ${first}, but ${rest.join(", and ")}`;
  return new DistributedError("parallelism", text, { pes });
}

/** Errors give world PEs, and say so where the team numbers its members otherwise. */
export function listPes({ team }: Channel, worldPes: readonly number[]): string {
  return formatPes(worldPes, worldPes.every((pe) => team.teamPe(pe) === pe) ? "PE" : "world PE");
}
