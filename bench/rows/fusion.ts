import type { Horovod } from "phyllo/horovod";
import { onBothTransports, type Placement, phyllo } from "../harness/ours.ts";
import type { Side, Trial } from "../harness/row.ts";
import { checkEach } from "../harness/tools.ts";

const TENSORS = 1000;
const ELEMENTS = 16;

function smallTensors(hvd: Horovod): Trial {
  const tensors = Array.from({ length: TENSORS }, () => new Float32Array(ELEMENTS));
  const names = tensors.map((_, index) => `tensor ${index}`);
  return {
    prepare() {
      for (const [index, tensor] of tensors.entries()) tensor.fill(index + 2 * hvd.rank());
    },
    async run(count) {
      for (let step = 0; step < count; step++) {
        await Promise.all(tensors.map((tensor, index) => hvd.allreduce(names[index], tensor)));
      }
    },
    check() {
      for (const [index, tensor] of tensors.entries()) checkEach(tensor, () => index + hvd.size() - 1);
    },
  };
}

function horovod(config: object, placement: Placement): Side {
  let hvd: Horovod;
  return {
    ...phyllo(async () => smallTensors(hvd), placement),
    async init() {
      // Imported lazily, so that the other rows' workers do not load the Horovod layer.
      hvd = await (await import("phyllo/horovod")).init(config);
      return hvd.team;
    },
  };
}

export const fusionRows = onBothTransports((transport) => [
  {
    name: "fusion",
    title: "Horovod allreduce of 1,000 tensors of 64 B",
    ours: horovod({}, { transport }),
    peer: horovod({ optimizer_fusion: { enabled: false } }, { transport, label: "without fusion" }),
    target: transport === "fabric" ? { ratio: 0.1 } : undefined,
  },
]);
