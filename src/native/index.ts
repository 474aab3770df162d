import { DistributedError, type ErrorKind } from "../base/errors.ts";

/** The addon. Only this module loads it. */
export const native: typeof import("./binding.d.ts") = require(`./phyllo.linux-${process.arch}-gnu.node`);

native.setErrorFactory((kind, message, pes) => new DistributedError(kind as ErrorKind, message, { pes }));
