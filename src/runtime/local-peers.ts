import { detach } from "../base/detach.ts";
import { native } from "../native/index.ts";
import { Ring } from "./ring.ts";

/** The runtime's own memory in mapped PEs, where JavaScript works on it without a native call. */
export class LocalPeers {
  readonly #controls = new Map<number, Int32Array>();
  readonly #buffers: ArrayBuffer[] = [];

  /** The words at the start of a PE's heap. `generated/control-area.ts` has their offsets. */
  control(worldPe: number): Int32Array {
    const control = this.#controls.get(worldPe) ?? new Int32Array(this.#keep(native.controlArea(worldPe)));
    this.#controls.set(worldPe, control);
    return control;
  }

  ring(from: number, to: number): Ring {
    return new Ring(this.#keep(native.messageRing(from, to)));
  }

  /** Detaches the views, each of which keeps a PE's whole heap mapped even after that PE has gone. */
  close(): void {
    for (const buffer of this.#buffers.splice(0)) detach(buffer);
  }

  #keep(buffer: ArrayBuffer): ArrayBuffer {
    this.#buffers.push(buffer);
    return buffer;
  }
}
