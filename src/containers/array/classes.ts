// The classes of the five kinds of array: which calls each has, and the conversions between them.
import { checkCount, type Elements } from "../../base/dtype.ts";
import { DistributedError } from "../../base/errors.ts";
import { ARRAY_KIND_NAMES } from "../../base/generated/array-kind.ts";
import { registerHandleType } from "../../codec/index.ts";
import { lend } from "../../messages/handle.ts";
import { HANDLE_TYPES, SharedObject } from "../../messages/shared-object.ts";
import { convertedError, type Storage } from "./core.ts";
import { DistIterator } from "./iterators/distributed.ts";
import { source } from "./iterators/flow.ts";
import { classNameOf, type Kind } from "./kind.ts";
import { underLock } from "./lock.ts";
import { checkWhole, Readable, VIEW } from "./readable.ts";
import { View } from "./view.ts";
import { Writable } from "./writable.ts";

type Class = typeof Readable;

const withLocal = (Base: Class): Class =>
  class extends Base {
    #local: Elements | undefined;

    get local(): Elements {
      void this[VIEW].live;
      if (!this.#local?.length) this.#local = this.localView(0, this.localLength);
      return this.#local;
    }

    localView(begin: number, length: number): Elements {
      const { object } = this[VIEW];
      const part = this[VIEW].part();
      if (checkCount(begin, "the first local index") + checkCount(length, "the length") > part.length) {
        const text = `${length} elements from local index ${begin} do not fit in this PE's ${part.length}`;
        throw new DistributedError("tensor", text);
      }
      return object.lendView(object.resource.view(part.offset + begin, length));
    }
  };

const withLock = (Base: Class): Class =>
  class extends Base {
    read(body: (local: Elements) => unknown): Promise<unknown> {
      return underLock(this[VIEW], "read", body);
    }

    write(body: (local: Elements) => unknown): Promise<unknown> {
      return underLock(this[VIEW], "write", body);
    }
  };

function complete(kind: Kind, Base: Class): Class {
  const Complete = class extends Base {
    distIter(): DistIterator {
      return new DistIterator(source(this[VIEW], false), this[VIEW], wrap);
    }
  };
  for (const target of ARRAY_KIND_NAMES) {
    const name = `into${classNameOf(target).replace("Array", "")}`;
    function value(this: Readable): Promise<Readable> {
      return convert(this[VIEW], name, target);
    }
    Object.defineProperty(Complete.prototype, name, { value, writable: true, configurable: true });
  }
  return Object.defineProperty(Complete, "name", { value: classNameOf(kind) });
}

export const CLASSES: Readonly<Record<Kind, Class>> = {
  atomic: complete("atomic", withLocal(Writable)),
  unsafe: complete("unsafe", withLocal(Writable)),
  readOnly: complete("readOnly", withLocal(Readable)),
  localLock: complete("localLock", withLock(Writable)),
  globalLock: complete("globalLock", withLock(Writable)),
};

/** The array that users hold. */
export function wrap(view: View): Readable {
  return new CLASSES[view.core.kind](view);
}

function convert(view: View, name: string, kind: Kind): Promise<Readable> {
  return view.collective(
    name,
    () => checkWhole(view, name),
    async (_, { object }) => {
      object.resource.convert(kind);
      const converted = View.of(object);
      view.release();
      return wrap(converted);
    },
  );
}

registerHandleType(HANDLE_TYPES.array, (fields, arrival) => {
  const [, , generation, ...range] = fields;
  const object = SharedObject.receive<Storage>(fields, arrival);
  const view = View.of(object, range.length > 0 ? range : undefined);
  if (generation === view.core.generation) return lend(object, wrap(view), arrival);
  view.release();
  throw convertedError();
});
