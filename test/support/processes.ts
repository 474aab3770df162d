import { readFileSync } from "node:fs";

/** The process's state as `ps` gives it, or undefined once it has ended. */
export function stateOf(pid: number) {
  try {
    const state = /\) (\S) /.exec(readFileSync(`/proc/${pid}/stat`, "utf8"))?.[1];
    return state === "Z" ? undefined : state;
  } catch {
    return undefined;
  }
}

export async function until(condition: () => unknown, timeoutMs = 30_000) {
  for (const deadline = Date.now() + timeoutMs; !condition(); await Bun.sleep(10)) {
    if (Date.now() > deadline) throw new Error(`still false after ${timeoutMs} ms: ${condition}`);
  }
}

/** Starts Bun with these arguments, by the command `prefix` if any. `stdout` and `stderr` grow as it writes. */
export function startBun(
  args: string[],
  { prefix = [], ...options }: { env?: object; cwd?: string; stdin?: Blob; prefix?: string[] } = {},
) {
  const child = Bun.spawn([...prefix, process.execPath, ...args], {
    ...options,
    env: { ...process.env, ...options.env },
    stderr: "pipe",
    timeout: 60_000,
    killSignal: "SIGKILL",
  });
  const running = { child, stdout: "", stderr: "", ended: Promise.resolve(0) };
  const collect = async (name: "stdout" | "stderr") => {
    for await (const text of child[name].pipeThrough(new TextDecoderStream())) running[name] += text;
  };
  running.ended = Promise.all([child.exited, collect("stdout"), collect("stderr")]).then(([exitCode]) => exitCode);
  return running;
}

/** Runs Bun with these arguments, with no launcher before it. */
export async function runBun(...command: Parameters<typeof startBun>) {
  const running = startBun(...command);
  return { exitCode: await running.ended, stdout: running.stdout, stderr: running.stderr };
}
