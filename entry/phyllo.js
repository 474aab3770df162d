#!/usr/bin/env bun
// Awaited, as Bun collects garbage once the main module has ended, just when the PEs want the cores.
await require("./load.cjs")("command", "cli/commands.ts").main();
