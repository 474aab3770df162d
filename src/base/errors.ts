/** The category of an error. */
export type ErrorKind =
  | "processGroup"
  | "communication"
  | "topology"
  | "parallelism"
  | "recovery"
  | "tensor"
  | "network"
  | "configuration"
  | "runtime"
  | "integration";

/** What a `DistributedError` may carry beside its kind and message. */
export interface ErrorDetails {
  pes?: readonly number[];
  cause?: unknown;
  backend?: string;
  strategy?: string;
  library?: string;
}

const RECOVERABLE: readonly ErrorKind[] = ["network", "recovery", "communication", "runtime"];
const REQUIRES_REINIT: readonly ErrorKind[] = ["processGroup", "communication", "network"];

let currentBackend = "auto";

/** Names the transport in use, for the communication errors that follow. */
export function setErrorBackend(backend: string): void {
  currentBackend = backend;
}

/** Every error that Phyllo itself raises. */
export class DistributedError extends Error {
  override readonly name = "DistributedError";
  readonly kind: ErrorKind;
  /** The world PEs at fault, where known. */
  readonly pes: readonly number[];
  /** The transport, on a communication error. */
  declare readonly backend?: string;
  /** The form of parallelism, on a parallelism error. */
  declare readonly strategy?: string;
  /** The library at fault, on an integration error. */
  declare readonly library?: string;

  constructor(kind: ErrorKind, message: string, details: ErrorDetails = {}) {
    super(message, "cause" in details ? { cause: details.cause } : undefined);
    this.kind = kind;
    this.pes = details.pes ?? [];
    if (kind === "communication") this.backend = details.backend ?? currentBackend;
    if (kind === "parallelism") this.strategy = details.strategy ?? "spmd";
    if (kind === "integration") this.library = details.library ?? "phyllo";
  }

  /** True for network, recovery, communication and runtime errors. */
  get recoverable(): boolean {
    return RECOVERABLE.includes(this.kind);
  }

  /** True for processGroup, communication and network errors. */
  get requiresReinit(): boolean {
    return REQUIRES_REINIT.includes(this.kind);
  }
}
