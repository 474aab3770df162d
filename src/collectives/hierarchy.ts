import { native } from "../native/index.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { CollectiveQueue } from "./queue.ts";

/** Which large collectives are done within each host first, and not by every member alike. */
export interface Hierarchy {
  allreduce: boolean;
  allgather: boolean;
}

/** Every member makes the same choice, between two of the team's collectives. A new team has both. */
export function setHierarchy(team: TeamContext, { allreduce, allgather }: Hierarchy): void {
  native.teamSetHierarchy(CollectiveQueue.of(team).stepper.number, allreduce, allgather);
}
