import { DistributedError, type ErrorKind } from "../base/errors.ts";
import { PACKAGE_ROOT } from "../base/package.ts";

function load(): typeof import("./binding.d.ts") {
  const file = `${PACKAGE_ROOT}/src/native/phyllo.linux-${process.arch}-gnu.node`;
  try {
    return require(file);
  } catch (cause) {
    const problem = Bun.file(file).size > 0 ? `does not load (${(cause as Error).message})` : "has not been built";
    const script = `${PACKAGE_ROOT}/scripts/install`;
    const fix = `Build it, with Rust installed: bash ${Bun.$.escape(script)}`;
    throw new DistributedError("configuration", `Phyllo's addon for Linux on ${process.arch} ${problem}. ${fix}`);
  }
}

/** The addon. Only this module loads it. */
export const native = load();

native.setErrorFactory((kind, message, pes) => new DistributedError(kind as ErrorKind, message, { pes }));

/** Bun documents the last two parameters, but does not declare them. */
type ToArrayBuffer = (address: number, offset: number, bytes: number, owner: number, release: number) => ArrayBuffer;

native.setViewFactory((address, bytes, owner, release) =>
  (require("bun:ffi").toArrayBuffer as ToArrayBuffer)(address, 0, bytes, owner, release),
);
