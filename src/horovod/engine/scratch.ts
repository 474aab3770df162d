import { type AnyElements, type DType, elementType } from "../../base/dtype.ts";
import type { Team } from "../../collectives/team.ts";

/** Memory that collectives use without a copy. It doubles as needed up to `limit`, and past that only to fit. */
export class Scratch {
  readonly #team: Team;
  readonly #limit: number;
  #memory: Float64Array = new Float64Array(0);

  constructor(team: Team, limit: number) {
    this.#team = team;
    this.#limit = limit;
  }

  get bytes(): number {
    return this.#memory.byteLength;
  }

  /** Every view starts at the same place, so this invalidates the previous one. */
  view<D extends DType>(dtype: D, length: number): AnyElements<D> {
    const type = elementType(dtype);
    if (length * type.width > this.bytes) {
      const bytes = Math.max(length * type.width, Math.min(2 * this.bytes, this.#limit));
      this.#memory = this.#team.buffer("f64", Math.ceil(bytes / 8));
    }
    return new type.Array(this.#memory.buffer, this.#memory.byteOffset, length);
  }
}
