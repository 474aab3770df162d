// Each of these takes milliseconds to load, in every PE, and most jobs need neither until something goes wrong.

export const fs = (): typeof import("node:fs") => require("node:fs");
export const util = (): typeof import("node:util") => require("node:util");
