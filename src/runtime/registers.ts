import { DTYPES, type DType, type Elements, type ElementType, elementType, type Value } from "../base/dtype.ts";
import { REGISTERS } from "../base/generated/exchange.ts";

/** The 8-byte words of the exchange area, which native code reads and writes too. A value lies in the low bytes of its word. */
export class Registers {
  readonly f64: Float64Array;
  readonly u32: Uint32Array;
  readonly #views: Elements[];

  constructor(buffer: ArrayBuffer) {
    this.#views = DTYPES.map(elementType).map((type) => new type.Array(buffer, 0, (8 * REGISTERS) / type.width));
    this.f64 = this.view(elementType("f64"));
    this.u32 = this.view(elementType("u32"));
  }

  view<D extends DType>(type: ElementType<D>): Elements<D> {
    return this.#views[type.code] as Elements<D>;
  }

  set<D extends DType>(register: number, type: ElementType<D>, value: Value<D>): void {
    this.#views[type.code][(register * 8) / type.width] = value;
  }

  get<D extends DType>(register: number, type: ElementType<D>): Value<D> {
    return this.#views[type.code][(register * 8) / type.width] as Value<D>;
  }
}
