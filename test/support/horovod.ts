import { horovodOf } from "../../src/horovod/api.ts";
import { resolveHorovodSettings } from "../../src/horovod/config/settings.ts";
import { Trainer } from "../../src/horovod/trainer.ts";

/** Runs `body` with a Horovod layer of its own over `world`, since the public `init` works once in a process. */
export async function withHorovod(world, config, body) {
  const trainer = new Trainer(resolveHorovodSettings(config, {}));
  await trainer.attach(world);
  const result = await body(horovodOf(trainer), trainer);
  await trainer.session.close();
  return result;
}

/** A case of a suite that needs a Horovod layer. */
export const using = (config, body) => (world) => withHorovod(world, config, body);

/** Numbers from -1 to 1 that any rank can make again from the same keys. */
export function noise(length, ...keys) {
  return Float64Array.from({ length }, (_, index) => Bun.hash.xxHash32(`${keys} ${index}`) / 2 ** 31 - 1);
}

export const range = (length) => Array.from({ length }, (_, index) => index);
export const total = (numbers) => numbers.reduce((sum, value) => sum + value, 0);
