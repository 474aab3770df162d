// PE 1 comes to init late, by as many milliseconds as the argument says.
import * as horovod from "../../src/horovod/index.ts";
import { init } from "../../src/index.ts";

const { env, argv0 } = process;
const pe = Number(/^phyllo-\w+-(\d+)/.exec(argv0)?.[1] ?? env.PMI_RANK ?? env.PMIX_RANK ?? env.RANK);
if (pe === 1) await Bun.sleep(Number(process.argv[2]));
const world = argv0.startsWith("phyllo-worker") ? (await horovod.init()).team : await init();
console.log(await world.allreduce(1));
