// PE 1 comes to init late, by as many milliseconds as the argument says.
import { init } from "../../src/index.ts";
import { ownPlace } from "../../src/launch/place.ts";

const pe = ownPlace()?.pe ?? Number(process.env.PMI_RANK ?? process.env.PMIX_RANK);
if (pe === 1) await Bun.sleep(Number(process.argv[2]));
const world = await init();
console.log(await world.allreduce(1));
