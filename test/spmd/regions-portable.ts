// The regions suite on the paths that processors other than x86-64 take. The addon is loaded first, by its real name.
import "../../src/native/index.ts";
import assert from "node:assert/strict";

Object.defineProperty(process, "arch", { value: "arm64" });
assert.equal((await import("../../src/memory/atomics.ts")).IS_X86, false);
await import("./regions.ts");
