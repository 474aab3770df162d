// Exits while the launcher is stopped, so that it meets this PE's last words, its hang-up and its exit all at once.
import { init } from "../../src/index.ts";

const world = await init();
if (process.argv[2] === "finish") await world.shutdown();
const signalled = new Promise((resolve) => process.once("SIGUSR2", resolve));
console.log(`pid ${process.pid}`);
await Promise.race([signalled, Bun.sleep(30_000)]);
if (process.argv[2] === "finish") process.exit(0);
world.abort("too late", 9);
