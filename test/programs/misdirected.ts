// A job whose PE 1 takes the port in the argument for PE 0's, as a job does whose peer has died and lost its port.
import { activeMessage, init } from "../../src/index.ts";
import { native } from "../../src/native/index.ts";
import { tapWorldStart, withPort } from "../support/strangers.ts";

tapWorldStart(([first, second]) => [withPort(first, Number(process.argv[2])), second]);
const world = await init();
const echo = activeMessage(world, "echo", (value) => value);
if (world.pe === 1) {
  for (let count = 0; count < 100; count++) echo.send(0, -1);
  void world.allreduce(-1);
  await Bun.sleep(500);
  console.log(native.worldCounts().framesSent > 0 ? "sent" : "sent nothing");
  // Its failure is announced to the same port.
  world.abort("done", 3);
}
await Bun.sleep(60_000);
