// The messages of the rendezvous. Each connection starts with the handshake, and then serves rank 0 or the tree.
import { isIP } from "node:net";
import { isJobIdentity } from "../identity.ts";
import { between, type Checked, isCount, isText, listOf, type MessageOf, optional, recordOf, shape } from "../wire.ts";

const REFUSAL_KINDS = ["configuration", "processGroup", "communication"] as const;
type RefusalKind = (typeof REFUSAL_KINDS)[number];

const isPort = (value: unknown): value is number => isCount(value) && value < 2 ** 16;
const isIp = (value: unknown): value is string => isText(value) && isIP(value) > 0;

/** An address that comes over the wire is numeric, and so leads to no look-up. */
export const isAddress = shape({ host: isIp, port: isPort });
export type Address = Checked<typeof isAddress>;

export const formatAddress = ({ host, port }: Address): string => `${host.includes(":") ? `[${host}]` : host}:${port}`;

export const MESSAGES = {
  // The handshake, in order.
  challenge: { protocol: isText, nonce: isText },
  response: { protocol: isText, nonce: isText, proof: isText },
  accepted: { proof: isText },
  rejected: {},

  // From a rank to rank 0.
  hello: {
    rank: isCount,
    size: isCount,
    /** Where this rank listens for its children in the tree. */
    port: isPort,
    /** The last session that this process was part of. */
    previous: optional(isText),
    identity: isJobIdentity,
    /** How long ago its process started. */
    ageMs: between(0, Number.MAX_SAFE_INTEGER),
  },
  whoIsMissing: {},

  // From rank 0 to a rank.
  welcome: { session: isText, parent: isAddress },
  refusal: {
    kind: (value: unknown): value is RefusalKind => REFUSAL_KINDS.includes(value as RefusalKind),
    message: isText,
    pes: listOf(isCount),
  },
  /** `rejected` counts the connections that had another secret. */
  missing: { ranks: listOf(isCount), rejected: isCount },

  // Between neighbours in the tree.
  child: { rank: isCount },
  /** By rank: going up, those of the sender's subtree, and going down, everybody's. */
  contributions: { byRank: recordOf(recordOf(isText)) },
  lost: { rank: isCount, message: isText },
  abort: { reason: isText, exitCode: between(1, 255) },
};

export type Message<Type extends keyof typeof MESSAGES = keyof typeof MESSAGES> = Extract<
  MessageOf<typeof MESSAGES>,
  { type: Type }
>;
