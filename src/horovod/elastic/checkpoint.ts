// The checkpoint file, whose format docs/elastic.md describes.

import { createHash, randomBytes } from "node:crypto";
import { copyFile, type FileHandle, mkdir, open, readdir, readlink, realpath, rename, rm } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { z } from "zod";
import { DistributedError } from "../../base/errors.ts";
import type { Outline } from "./fit.ts";
import { restoreSnapshot, takeSnapshot } from "./snapshot.ts";

const MAGIC = Buffer.from("PHYLLOCK");
/** The format that is written. Format 1 has only the first record. */
const FORMAT = 2;
// Where each field of a record's header starts.
const [VERSION, COMMITS, LENGTH, CHECKSUM, HEADER_BYTES] = [8, 12, 20, 28, 60];
/** As many symbolic links as Linux follows. */
const MOST_LINKS = 40;
const PARTIAL = /^\.[0-9a-f]{12}\.partial$/;

const count = z.int().min(0);
const outline = z.map(z.string(), z.object({ type: z.string(), keys: z.array(z.string()).optional() }));
const gradients = z.map(z.string(), z.union([z.instanceof(Float32Array), z.instanceof(Float64Array)]));
const optimizer = z.object({ set: z.string(), passes: count, exchanges: count, sums: gradients, residuals: gradients });
/** What each kind of record must hold. A checksum does not show that Phyllo wrote it. */
const RECORDS = {
  state: z.custom<object>((state) => typeof state === "object" && state !== null),
  summary: z.object({ initial: outline, workers: count }),
  part: z.map(z.string(), optimizer),
};

export interface Checkpoint {
  /** How many commits led to this state. */
  commits: number;
  snapshot: Uint8Array;
  /** The outline of the state with which the program began. Format 1 has none. */
  initial: Outline | undefined;
  /** How many workers' parts it holds. A part is a snapshot of one worker's optimizers, or no bytes. */
  workers: number;
  partOf(rank: number): Promise<Uint8Array>;
}

function checksum(header: Buffer, snapshot: Uint8Array): Buffer {
  const hash = createHash("sha256").update(header.subarray(0, CHECKSUM));
  for (let at = 0; at < snapshot.length; at += 2 ** 30) hash.update(snapshot.subarray(at, at + 2 ** 30));
  return hash.digest();
}

export function checkpointRefusal(
  path: string,
  problem: string,
  cause?: unknown,
  advice = "Restore it, or move it away to train from the start.",
): DistributedError {
  const message = `the checkpoint ${path} ${problem}. It was left as it is. ${advice}`;
  return new DistributedError("configuration", message, { cause });
}

/** Restores a record's value. `what` names the record in an error. */
function decode<T>(path: string, snapshot: Uint8Array, schema: z.ZodType<T>, what: string): T {
  try {
    return schema.parse(restoreSnapshot(snapshot));
  } catch (cause) {
    const detail = cause instanceof z.ZodError ? "" : ` (${(cause as Error).message})`;
    throw checkpointRefusal(path, `is damaged: ${what} is malformed${detail}`, cause);
  }
}

/** Reads the record that begins at `start`. If `commits` is given, the record must belong to that commit. */
async function readRecord(path: string, start: number, commits?: number) {
  const refusal = (problem: string, cause?: unknown) => checkpointRefusal(path, problem, cause);
  const file = Bun.file(path);
  const read = (from: number, to: number) =>
    file
      .slice(from, to)
      .arrayBuffer()
      .then(
        (bytes) => Buffer.from(bytes),
        (cause) => Promise.reject(refusal(`cannot be read: ${cause.message}`, cause)),
      );
  const header = await read(start, start + HEADER_BYTES);
  const magic = header.subarray(0, MAGIC.length);
  if (start === 0 && !magic.equals(MAGIC.subarray(0, magic.length))) throw refusal("is not a Phyllo checkpoint");
  if (header.length < HEADER_BYTES) throw refusal(`is truncated: it has only ${file.size} bytes`);
  const format = header.readUInt32LE(VERSION);
  if (start === 0 && (format < 1 || format > FORMAT)) {
    throw refusal(`has format ${format}, but this version of Phyllo reads formats 1 and ${FORMAT}`);
  }
  const end = start + HEADER_BYTES + Number(header.readBigUInt64LE(LENGTH));
  if (file.size < end) throw refusal(`is truncated: it has ${file.size} of its ${end} or more bytes`);
  const snapshot = await read(start + HEADER_BYTES, end);
  if (!checksum(header, snapshot).equals(header.subarray(CHECKSUM))) {
    throw refusal("is damaged: its checksum does not match");
  }
  const record = { format, commits: Number(header.readBigUInt64LE(COMMITS)), snapshot, end };
  if (!Number.isSafeInteger(record.commits)) throw refusal("is damaged: it counts too many commits");
  if (record.commits !== (commits ?? record.commits)) throw refusal("was replaced while it was being read");
  return record;
}

/** Checks the whole file, and never changes it. Resolves to undefined if there is no such file. */
export async function readCheckpoint(path: string): Promise<(Checkpoint & { state: object }) | undefined> {
  const first = await readRecord(path, 0).catch((error) => {
    if (error.cause?.code !== "ENOENT") throw error;
  });
  if (!first) return undefined;
  const { format, commits, snapshot } = first;
  const second = format > 1 ? await readRecord(path, first.end, commits) : undefined;
  const { initial, workers = 0 } = second ? decode(path, second.snapshot, RECORDS.summary, "its outline") : {};
  const starts = [(second ?? first).end];
  const readPart = (rank: number) => readRecord(path, starts[rank], commits);
  for (let rank = 0; rank < workers; rank++) {
    const part = await readPart(rank);
    if (part.snapshot.length > 0) decode(path, part.snapshot, RECORDS.part, `the part of rank ${rank}`);
    starts.push(part.end);
  }
  if (Bun.file(path).size > starts[workers]) {
    throw checkpointRefusal(path, "is damaged: it has bytes beyond its end, so its checksum does not match");
  }
  const state = decode(path, snapshot, RECORDS.state, "its state");
  return { commits, snapshot, state, initial, workers, partOf: async (rank) => (await readPart(rank)).snapshot };
}

/** Copies the file beside itself, and resolves to the copy's path. */
export async function keepCopy(path: string, commits: number): Promise<string> {
  const copy = `${path}.commit-${commits}`;
  await copyFile(path, copy).catch((cause) => Promise.reject(unwritable(copy, cause)));
  return copy;
}

async function writeRecord(file: FileHandle, commits: number, snapshot: Uint8Array): Promise<void> {
  const header = Buffer.alloc(HEADER_BYTES);
  MAGIC.copy(header);
  header.writeUInt32LE(FORMAT, VERSION);
  header.writeBigUInt64LE(BigInt(commits), COMMITS);
  header.writeBigUInt64LE(BigInt(snapshot.length), LENGTH);
  checksum(header, snapshot).copy(header, CHECKSUM);
  await file.writeFile(header);
  await file.writeFile(snapshot);
}

/**
 * Whenever the process or the host dies, `path` holds either the old checkpoint or the new one. It asks for the
 * workers' parts one at a time, in rank order.
 */
export async function writeCheckpoint(path: string, checkpoint: Checkpoint): Promise<void> {
  const { commits, snapshot, initial, workers, partOf } = checkpoint;
  const target = await followLinks(path);
  const partial = `${target}.${randomBytes(6).toString("hex")}.partial`;
  try {
    {
      await using file = await open(partial, "wx");
      await writeRecord(file, commits, snapshot);
      await writeRecord(file, commits, takeSnapshot({ initial, workers }));
      for (let rank = 0; rank < workers; rank++) await writeRecord(file, commits, await partOf(rank));
      await file.sync();
    }
    await rename(partial, target);
    await using folder = await open(dirname(target), "r");
    await folder.sync();
  } catch (cause) {
    await rm(partial, { force: true }).catch(() => {});
    // The loss of a worker whose part was awaited is not the file's fault.
    throw cause instanceof DistributedError ? cause : unwritable(path, cause);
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

/** A rename would replace a link and leave its target stale. `realpath` fails if the target does not exist yet. */
async function followLinks(path: string, left = MOST_LINKS): Promise<string> {
  const target = await readlink(path).catch(() => undefined);
  if (target === undefined || left === 0) return path;
  return followLinks(resolve(await realpath(dirname(path)), target), left - 1);
}

function unwritable(path: string, cause: unknown): DistributedError {
  const message = `the checkpoint ${path} cannot be written: ${(cause as Error).message}`;
  return new DistributedError("configuration", message, { cause });
}
