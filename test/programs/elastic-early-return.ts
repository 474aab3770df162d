// Rank 0 returns from `train` while the others commit.
import { init } from "../../src/horovod/index.ts";

const hvd = await init({ elastic: {} });
await hvd.elastic({}, async (_, commit) => hvd.rank() > 0 && (await commit()));
