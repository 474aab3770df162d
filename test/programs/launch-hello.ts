// Prints what this PE was given. The first argument is init's options, as JSON.
import { init } from "../../src/index.ts";

const world = await init(JSON.parse(process.argv[2] ?? "{}"));
const { pe, size } = world;
const sum = await world.allreduce(pe + 1);
const stdin = await Bun.stdin.text();
console.log(JSON.stringify({ pe, size, sum, stdin, args: process.argv.slice(3), execArgv: process.execArgv }));
