// A team's gate lies in the control area of its first member, who has room for a few dozen. The first GATE_BYTES there
// list, for each, how many members still hold it and whose it is.
import type { TeamContext } from "../runtime/team-context.ts";
import { GATE_BYTES, Gate, MOST_MEMBERS } from "./gate.ts";

class Table {
  readonly holders: Int32Array;
  readonly teams: Float64Array;

  constructor(readonly memory: Int32Array<ArrayBuffer>) {
    const count = memory.byteLength / GATE_BYTES - 1;
    this.holders = memory.subarray(0, count);
    this.teams = new Float64Array(memory.buffer, memory.byteOffset + GATE_BYTES / 2, count);
  }

  /** Undefined where the members are too many, or not all mapped. */
  static of({ runtime, worldPes }: TeamContext): Table | undefined {
    if (worldPes.length > MOST_MEMBERS || !worldPes.every((pe) => runtime.isMapped(pe))) return undefined;
    return new Table(runtime.localPeers.control(worldPes[0]).gates);
  }

  /** -1 if the team has none. */
  placeOf({ id }: TeamContext): number {
    return this.teams.findIndex((_, place) => Atomics.load(this.holders, place) > 0 && this.teams[place] === id + 1);
  }
}

/**
 * Call on each member as the team forms. A team whose members share cores, or that finds no room,
 * makes all its steps natively.
 */
export function openGate(team: TeamContext): void {
  const table = team.pe === 0 && !team.runtime.oversubscribed ? Table.of(team) : undefined;
  const place = table?.teams.findIndex((_, place) => Atomics.load(table.holders, place) === 0) ?? -1;
  if (!table || place < 0) return;
  table.memory.fill(0, ((place + 1) * GATE_BYTES) / 4, ((place + 2) * GATE_BYTES) / 4);
  table.teams[place] = team.id + 1;
  Atomics.store(table.holders, place, team.size);
}

/** Call only after a step of the team, by which time the first member has opened it. */
export function findGate(team: TeamContext): Gate | undefined {
  const table = Table.of(team);
  const place = table?.placeOf(team) ?? -1;
  if (!table || place < 0) return undefined;
  return new Gate(table.memory.buffer, table.memory.byteOffset + (place + 1) * GATE_BYTES, team.pe, team.size);
}

/** Call on each member after the team's last step. */
export function leaveGate(team: TeamContext): void {
  const table = Table.of(team);
  const place = table?.placeOf(team) ?? -1;
  if (table && place >= 0) Atomics.sub(table.holders, place, 1);
}
