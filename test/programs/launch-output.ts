// Writes in the ways that could tear a line. It needs no world.
import { FIXED_RANK } from "../../src/bootstrap/parent.ts";

const pe = FIXED_RANK?.pe;
const write = (stream, data) => new Promise((resolve) => stream.write(data, resolve));

const modes = {
  async pieces() {
    for (let line = 0; line < 20; line++) {
      for (const piece of [`${pe} `, `${line} `, `${pe}`.repeat(line === 7 ? 300_000 : 9), "\n"]) {
        await write(process.stdout, piece);
        await Bun.sleep(0);
      }
    }
  },
  async streams() {
    await write(process.stderr, `error ${pe}\n`);
    await write(process.stdout, `é ${pe}\n\nunfinished ${pe}`);
  },
  bytes: () =>
    write(
      process.stdout,
      Uint8Array.from({ length: 256 }, (_, i) => 255 - i),
    ),
  async flood() {
    for (const end = Date.now() + 20_000; Date.now() < end; )
      await write(process.stdout, `${process.pid}\n`.repeat(999));
  },
};
await modes[process.argv[2]]();
