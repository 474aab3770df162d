import { resolveHorovodSettings } from "../../src/horovod/config/settings.ts";
import { horovodOf, Trainer } from "../../src/horovod/trainer.ts";
import { onBothTransports, phyllo } from "../harness/ours.ts";
import type { Kernel } from "../harness/row.ts";
import { checkEach } from "../harness/tools.ts";

const TENSORS = 1000;
const ELEMENTS = 16;

const smallTensors =
  (fused: boolean): Kernel =>
  async (world) => {
    const config = fused ? {} : { optimizer_fusion: { enabled: false } };
    // The worker has opened the world already, so this does the rest of Horovod's `init`.
    const trainer = new Trainer(resolveHorovodSettings(config, {}));
    await trainer.attach(world);
    const hvd = horovodOf(trainer);
    const tensors = Array.from({ length: TENSORS }, () => new Float32Array(ELEMENTS));
    const names = tensors.map((_, index) => `tensor ${index}`);
    return {
      prepare() {
        for (const [index, tensor] of tensors.entries()) tensor.fill(index + 2 * world.pe);
      },
      async run(count) {
        for (let step = 0; step < count; step++) {
          await Promise.all(tensors.map((tensor, index) => hvd.allreduce(names[index], tensor)));
        }
      },
      check() {
        for (const [index, tensor] of tensors.entries()) checkEach(tensor, () => index + world.size - 1);
      },
      free: () => trainer.session.close(),
    };
  };

export const fusionRows = onBothTransports((transport) => [
  {
    name: "fusion",
    title: "Horovod allreduce of 1,000 tensors of 64 B",
    ours: phyllo(smallTensors(true), { transport }),
    peer: phyllo(smallTensors(false), { transport, label: "without fusion" }),
    target: transport === "fabric" ? { ratio: 0.1 } : undefined,
  },
]);
