// PE 1 waits for a message that PE 0 sends late, in a function that nothing awaits.
import { activeMessage, init } from "../../src/index.ts";

async function main() {
  const world = await init();
  const { promise, resolve } = Promise.withResolvers();
  const wake = activeMessage(world, "wake", resolve);
  await (world.pe === 0 ? Bun.sleep(500).then(() => wake.call(1, "woken")) : promise);
  await world.barrier();
}

main();
