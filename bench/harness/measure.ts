// Runs a row. Phyllo and its peer each start once and then take turns, so that a drift in the machine's speed affects
// both alike.
import type { Options, Row, Session, Target, Unit } from "./row.ts";

export interface Summary {
  median: number;
  min: number;
  max: number;
  samples: number[];
}

export interface Point {
  size?: number;
  ours: Summary;
  peer?: Summary;
  /** Phyllo's figure divided by the peer's, for each round. */
  ratio?: Summary;
  target?: Target;
  /** Absent where there is no target, or no peer to judge it by. */
  met?: boolean;
}

export interface Result {
  name: string;
  title: string;
  unit: Unit;
  counts?: string;
  peer?: string;
  points: Point[];
  /** Why the row, or its peer, did not run. */
  note?: string;
  error?: string;
}

const USUAL = { rounds: 5, sampleSeconds: 0.015, warmSeconds: 0.6 };
/** A figure with a target gets a long warm-up: while a PE spins on every core, the JIT's threads need over a second. */
const JUDGED = { rounds: 15, sampleSeconds: 0.015, warmSeconds: 1.5 };
const QUICK = { rounds: 3, sampleSeconds: 0.004, warmSeconds: 0.05 };
/** The most iterations in a sample, so that a kernel's 32-bit counter cannot wrap. */
const MAX_COUNT = 2 ** 24;

export async function measure(row: Row, options: Options): Promise<Result> {
  const { name, title, unit = "time", counts } = row;
  const result: Result = { name, title, unit, counts, peer: row.peer?.label, points: [] };
  const obstacle = options.quick && row.pace === "long" ? "it is too long for --quick" : row.ours.obstacle?.(options);
  if (obstacle) return { ...result, note: `not run: ${obstacle}` };
  const peerObstacle = row.peer?.obstacle?.(options);
  if (peerObstacle) result.note = `without ${result.peer}: ${peerObstacle}`;

  const sessions: Session[] = [];
  const fail = (error: Error) => {
    result.error ??= error.message;
  };
  try {
    sessions.push(await row.ours.open(options, [name, "ours"]));
    if (row.peer && !peerObstacle) sessions.push(await row.peer.open(options, [name, "peer"]));
    for (const size of row.sizes ?? [undefined]) {
      const samples = await takeTurns(sessions, size ?? 0, row, options, result.points.length === 0);
      result.points.push(judge(size, samples, targetOf(row, size, options)));
    }
  } catch (error) {
    fail(error as Error);
  }
  await Promise.all(sessions.map((session) => session.close().catch(fail)));
  return result;
}

async function takeTurns(
  sessions: Session[],
  size: number,
  row: Row,
  options: Options,
  cold: boolean,
): Promise<number[][]> {
  const { pace = "loop", leastCount = 2 } = row;
  const effort = options.quick ? QUICK : pace === "loop" && targetOf(row, size, options) ? JUDGED : USUAL;
  const counts: number[] = [];
  for (const session of sessions) {
    if (pace === "run") await session.sample(size, 1);
    const warmSeconds = cold || effort === JUDGED ? effort.warmSeconds : 0;
    counts.push(pace === "loop" ? await calibrate(session, size, leastCount, effort.sampleSeconds, warmSeconds) : 1);
  }
  const samples: number[][] = sessions.map(() => []);
  const order = [...sessions.keys()];
  for (let round = options.rounds ?? row.rounds ?? (pace === "long" ? 1 : effort.rounds); round > 0; round--) {
    for (const side of order) samples[side].push(await sessions[side].sample(size, counts[side]));
    order.reverse();
  }
  return samples;
}

/** Finds how many iterations fill a sample. This also warms up the JIT, the caches and the connections. */
async function calibrate(
  session: Session,
  size: number,
  leastCount: number,
  sampleSeconds: number,
  warmSeconds: number,
): Promise<number> {
  // The first sample at a size includes one-time costs, so it is discarded.
  await session.sample(size, 1);
  for (let count = 1, spent = 0, best = Infinity; ; ) {
    const each = await session.sample(size, count);
    spent += each * count;
    best = Math.min(best, each);
    const filling = Math.min(Math.max(Math.ceil(sampleSeconds / best), leastCount), MAX_COUNT);
    if (filling <= 2 * count && spent >= warmSeconds) return filling;
    count = Math.min(filling, 100 * count);
  }
}

/** The targets hold only for 2 PEs on one host, with TCP as the fabric. Any other run has none. */
function targetOf(row: Row, size: number | undefined, options: Options): Target | undefined {
  if (options.pes !== 2 || options.launcher || options.provider || options.domain) return undefined;
  return row.targets?.[size ?? 0] ?? row.target;
}

function judge(size: number | undefined, [ours, peer]: number[][], target?: Target): Point {
  const point: Point = { size, ours: summarize(ours), target };
  if (peer) {
    point.peer = summarize(peer);
    point.ratio = summarize(ours.map((figure, round) => figure / peer[round]));
  }
  if (target && "figure" in target) point.met = point.ours.median <= target.figure;
  if (target && "ratio" in target && point.ratio) point.met = point.ratio.median <= target.ratio;
  if (target && "excess" in target && point.peer) point.met = point.ours.median - point.peer.median <= target.excess;
  return point;
}

function summarize(samples: number[]): Summary {
  const sorted = samples.toSorted((a, b) => a - b);
  const last = sorted.length - 1;
  return { median: (sorted[last >> 1] + sorted[(last + 1) >> 1]) / 2, min: sorted[0], max: sorted[last], samples };
}
