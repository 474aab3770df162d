import type { Settings } from "../base/settings.ts";
import { complain, failureStatus } from "./exit.ts";

/** The call that a report of a long wait names. */
export type Occasion = "init" | "shutdown";

/** How long a meeting of the PEs may take. */
export type MeetingLimits = Pick<Settings, "stallWarningMs" | "startTimeoutMs">;

/** How the PEs of a job find each other. */
export interface Bootstrap {
  readonly pe: number;
  readonly size: number;
  /** Every PE's card, in PE order. Cards are small, and may differ in length. */
  allgather(card: Uint8Array): Promise<Uint8Array[]>;
  barrier(occasion: Occasion): Promise<void>;
  /** For one that serves one world after another: takes the limits of the latest `init`. */
  setLimits?(limits: MeetingLimits): void;
  /** This PE has finished cleanly, and may now exit without failing the job. */
  close(): Promise<void>;
  /** Ends every PE. */
  abort(reason: string, exitCode: number): never;
}

/** A job of one PE, with no launcher. */
export const alone: Bootstrap = {
  pe: 0,
  size: 1,
  allgather: async (card) => [card.slice()],
  barrier: async () => {},
  close: async () => {},
  abort(reason, exitCode) {
    complain(`PE 0 aborted the job: ${reason}`);
    process.exit(failureStatus(exitCode));
  },
};
