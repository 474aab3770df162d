import { DistributedError } from "./errors.ts";

/**
 * A base class for a handle that has a `length` but no elements of its own. JavaScript would take it for an array of
 * undefined, so indexing and iterating it throw instead. `advice` names the calls to use.
 */
export function notArrayLike(noun: string, advice: string): new () => object {
  const refuse = (attempt: string): never => {
    throw new DistributedError("tensor", `${noun} is not a typed array, so it cannot be ${attempt}. ${advice}`);
  };
  const checkKey = (key: string | symbol): void => {
    if (typeof key === "string" && /^-?\d/.test(key)) refuse(`indexed as [${key}]`);
  };
  // Only a property that the handle lacks reaches this proxy, so the handle's own calls pay nothing.
  const traps: ProxyHandler<object> = {
    get(target, key, receiver) {
      checkKey(key);
      return Reflect.get(target, key, receiver);
    },
    set(target, key, value, receiver) {
      checkKey(key);
      return Reflect.set(target, key, value, receiver);
    },
  };
  // Not `setPrototypeOf`: given a proxy, that makes JavaScriptCore slow down every array in the process.
  function Base(): void {}
  Base.prototype = Object.create(new Proxy({}, traps), {
    [Symbol.iterator]: { value: () => refuse("copied or iterated as one") },
  });
  return Base as unknown as new () => object;
}
