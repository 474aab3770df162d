// The checkpoint file, whose format docs/elastic.md describes.

import { createHash, randomBytes } from "node:crypto";
import { mkdir, open, readdir, readlink, realpath, rename, rm } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { DistributedError } from "../../base/errors.ts";

const MAGIC = Buffer.from("PHYLLOCK");
const FORMAT = 1;
// Where each field of the header starts.
const [VERSION, COMMITS, LENGTH, CHECKSUM, HEADER_BYTES] = [8, 12, 20, 28, 60];
/** As many as Linux follows. */
const MOST_LINKS = 40;
const PARTIAL = /^\.[0-9a-f]{12}\.partial$/;

export interface Checkpoint {
  /** How many commits led to this state. */
  commits: number;
  snapshot: Uint8Array;
}

function checksum(header: Buffer, snapshot: Uint8Array): Buffer {
  const hash = createHash("sha256").update(header.subarray(0, CHECKSUM));
  for (let at = 0; at < snapshot.length; at += 2 ** 30) hash.update(snapshot.subarray(at, at + 2 ** 30));
  return hash.digest();
}

/** Resolves to undefined if there is no such file. Never changes the file. */
export async function readCheckpoint(path: string): Promise<Checkpoint | undefined> {
  const refusal = (problem: string, cause?: unknown) => {
    const advice = "It was left as it is. Restore it, or move it away to train from the start.";
    return new DistributedError("configuration", `the checkpoint ${path} ${problem}. ${advice}`, { cause });
  };
  let file: Buffer;
  try {
    file = Buffer.from(await Bun.file(path).arrayBuffer());
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw refusal(`cannot be read: ${(cause as Error).message}`, cause);
  }
  const start = file.subarray(0, MAGIC.length);
  if (!start.equals(MAGIC.subarray(0, start.length))) throw refusal("is not a Phyllo checkpoint");
  if (file.length < HEADER_BYTES) throw refusal(`is truncated: it has only ${file.length} bytes`);
  const format = file.readUInt32LE(VERSION);
  if (format !== FORMAT) throw refusal(`has format ${format}, but this version of Phyllo reads format ${FORMAT}`);
  const expected = HEADER_BYTES + Number(file.readBigUInt64LE(LENGTH));
  if (file.length < expected) throw refusal(`is truncated: it has ${file.length} of its ${expected} bytes`);
  const snapshot = file.subarray(HEADER_BYTES);
  if (!checksum(file, snapshot).equals(file.subarray(CHECKSUM, HEADER_BYTES))) {
    throw refusal("is damaged: its checksum does not match");
  }
  return { commits: Number(file.readBigUInt64LE(COMMITS)), snapshot };
}

/** Whenever the process or the host dies, `path` holds either the old checkpoint or the new one. */
export async function writeCheckpoint(path: string, { commits, snapshot }: Checkpoint): Promise<void> {
  const header = Buffer.alloc(HEADER_BYTES);
  MAGIC.copy(header);
  header.writeUInt32LE(FORMAT, VERSION);
  header.writeBigUInt64LE(BigInt(commits), COMMITS);
  header.writeBigUInt64LE(BigInt(snapshot.length), LENGTH);
  checksum(header, snapshot).copy(header, CHECKSUM);
  const target = await followLinks(path);
  const partial = `${target}.${randomBytes(6).toString("hex")}.partial`;
  try {
    {
      await using file = await open(partial, "wx");
      await file.writeFile(header);
      await file.writeFile(snapshot);
      await file.sync();
    }
    await rename(partial, target);
    await using folder = await open(dirname(target), "r");
    await folder.sync();
  } catch (cause) {
    await rm(partial, { force: true }).catch(() => {});
    throw unwritable(path, cause);
  }
}

/** Makes the checkpoint's folder, and removes what writers that were killed have left in it. */
export async function prepareCheckpoint(path: string): Promise<void> {
  const target = await followLinks(path);
  const [folder, name] = [dirname(target), basename(target)];
  try {
    await mkdir(folder, { recursive: true });
    for (const entry of await readdir(folder)) {
      if (entry.startsWith(name) && PARTIAL.test(entry.slice(name.length)))
        await rm(join(folder, entry), { force: true });
    }
  } catch (cause) {
    throw unwritable(path, cause);
  }
}

/** A rename would replace a link, and leave its target stale. That may not exist yet, which `realpath` needs. */
async function followLinks(path: string, left = MOST_LINKS): Promise<string> {
  const target = await readlink(path).catch(() => undefined);
  if (target === undefined || left === 0) return path;
  return followLinks(resolve(await realpath(dirname(path)), target), left - 1);
}

function unwritable(path: string, cause: unknown): DistributedError {
  const message = `the checkpoint ${path} cannot be written: ${(cause as Error).message}`;
  return new DistributedError("configuration", message, { cause });
}
