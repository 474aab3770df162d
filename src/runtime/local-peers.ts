import { detach } from "../base/detach.ts";
import { ARMED_AT, WATCHING_AT } from "../base/generated/control-area.ts";
import { native } from "../native/index.ts";
import { Ring } from "./ring.ts";

/** The words at the start of a PE's heap. */
export interface Control {
  /** The whole area. */
  readonly words: Int32Array;
  /** Set while it wants `native.wakeForFrame` after a frame. */
  readonly armed: Int32Array;
  /** Set while it wants `native.wakeForWrite` after a write to its memory. */
  readonly watching: Int32Array;
}

/** The runtime's own memory in mapped PEs, where JavaScript works on it without a native call. */
export class LocalPeers {
  readonly #controls = new Map<number, Control>();
  readonly #buffers: ArrayBuffer[] = [];

  control(worldPe: number): Control {
    let control = this.#controls.get(worldPe);
    if (!control) {
      const buffer = this.#keep(native.controlArea(worldPe));
      const [armed, watching] = [ARMED_AT, WATCHING_AT].map((offset) => new Int32Array(buffer, offset, 1));
      control = { words: new Int32Array(buffer), armed, watching };
      this.#controls.set(worldPe, control);
    }
    return control;
  }

  ring(from: number, to: number): Ring {
    return new Ring(this.#keep(native.messageRing(from, to)));
  }

  /** A view keeps its PE's whole heap, even once that PE has gone. */
  close(): void {
    for (const buffer of this.#buffers.splice(0)) detach(buffer);
  }

  #keep(buffer: ArrayBuffer): ArrayBuffer {
    this.#buffers.push(buffer);
    return buffer;
  }
}
