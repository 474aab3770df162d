// Node modules that are loaded at first use. Each takes milliseconds in every PE, and most jobs need neither.

export const fs = (): typeof import("node:fs") => require("node:fs");
export const util = (): typeof import("node:util") => require("node:util");
