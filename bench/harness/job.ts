import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { basename } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";

const TIMEOUT_MS = 180_000;
const GRACE_MS = 3000;
const KEPT_OUTPUT = 4000;

const running = new Set<ChildProcessWithoutNullStreams>();
process.on("exit", () => {
  for (const child of running) child.kill();
});

/** A launcher and its processes, whose failure or silence becomes an error that quotes their output. */
export class Job {
  readonly child: ChildProcessWithoutNullStreams;
  private readonly name: string;
  private readonly ended: Promise<string>;
  private errors = "";

  constructor(command: string[], env: Record<string, string | undefined> = {}) {
    this.name = basename(command[0]);
    this.child = spawn(command[0], command.slice(1), { env: { ...process.env, ...env } });
    running.add(this.child);
    const keep = (chunk: unknown) => {
      this.errors = `${this.errors}${chunk}`.slice(-KEPT_OUTPUT);
    };
    this.child.stderr.on("data", keep);
    this.child.stdin.on("error", keep);
    this.ended = new Promise<string>((resolve) => {
      this.child.on("error", (error) => resolve(error.message));
      this.child.on("close", (code, signal) => resolve(signal ?? `status ${code}`));
    }).finally(() => running.delete(this.child));
  }

  /** Rejects if the job ends, or takes too long, before `event` gives a value. */
  async waitFor<T>(event: Promise<T | undefined>): Promise<T> {
    const failed = this.ended.then((how) => Promise.reject(this.failure(`ended early (${how})`)));
    return this.withTimeout(Promise.race([event.then((value) => value ?? failed), failed]));
  }

  /** Waits for a clean end, and resolves to the standard output that was still unread. */
  async finish(): Promise<string> {
    let text = "";
    this.child.stdout.on("data", (chunk) => {
      text += chunk;
    });
    this.child.stdin.end();
    const how = await this.withTimeout(this.ended);
    if (how !== "status 0") throw this.failure(`failed (${how})`);
    return text;
  }

  async kill(): Promise<void> {
    this.child.kill();
    const timer = setTimeout(() => this.child.kill("SIGKILL"), GRACE_MS);
    await this.ended;
    clearTimeout(timer);
  }

  private async withTimeout<T>(event: Promise<T>): Promise<T> {
    const { promise: late, reject } = Promise.withResolvers<never>();
    const timer = setTimeout(() => reject(this.failure(`gave no answer in ${TIMEOUT_MS / 1000} s`)), TIMEOUT_MS);
    try {
      return await Promise.race([event, late]);
    } catch (error) {
      await this.kill();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  private failure(what: string): Error {
    return new Error(`${this.name} ${what}\n${this.errors}`.trim());
  }
}

/** Returns a function that resolves to the next line at each call, and to undefined at the end of the input. */
export function lineReader(input: Readable): () => Promise<string | undefined> {
  const lines = createInterface({ input })[Symbol.asyncIterator]();
  return async () => (await lines.next()).value;
}
