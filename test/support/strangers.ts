import { expect } from "bun:test";
import { native } from "../../src/native/index.ts";
import { CLI, programPath } from "./jobs.ts";

/** An endpoint's address over TCP ends with a sockaddr_in. */
const PORT_FROM_END = 14;

export const portOf = (address) => Buffer.from(address).readUInt16BE(address.length - PORT_FROM_END);

export function withPort(address, port) {
  const copy = Buffer.from(address);
  copy.writeUInt16BE(port, copy.length - PORT_FROM_END);
  return copy;
}

/** Records the addresses that the next world starts with, which `change` may replace. */
export function tapWorldStart(change = (addresses) => addresses) {
  const [tap, { worldStart }] = [{ addresses: [] }, native];
  native.worldStart = (addresses, wake) => {
    tap.addresses = addresses;
    worldStart(change(addresses), wake);
  };
  return tap;
}

const RUN_ON_TCP = [process.execPath, CLI, "run", "-n", "2", "--transport", "fabric", "--interface", "lo"];

/** Starts a job on loopback, gives `disturb` its port, and then lets the job end. */
export async function disturbJob(disturb, env = {}) {
  const job = Bun.spawn([...RUN_ON_TCP, programPath("strangers")], {
    env: { ...process.env, ...env },
    stdio: ["pipe", "pipe", "pipe"],
    timeout: 80_000,
  });
  const lines = job.stdout.pipeThrough(new TextDecoderStream()).getReader();
  const port = Number((await lines.read()).value);
  try {
    if (port > 0) await disturb(port);
  } finally {
    job.stdin.end();
  }
  const [{ value: stdout }, stderr, exitCode] = await Promise.all([lines.read(), job.stderr.text(), job.exited]);
  return { stdout, stderr, exitCode };
}

export async function expectUnharmed(disturb, env = {}) {
  expect(await disturbJob(disturb, env)).toEqual({ stdout: "unharmed\n", stderr: "", exitCode: 0 });
}
