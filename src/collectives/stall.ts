import { HISTORY_LENGTH } from "../base/generated/collective-history.ts";
import { native } from "../native/index.ts";
import type { Stall } from "../runtime/stalls.ts";
import type { TeamContext } from "../runtime/team-context.ts";
import { describeArguments, listPes, nameOf } from "./describe.ts";

const ANSWER_MS = 500;
const POLL_MS = 5;
const MOST_HISTORIES = 8;

interface Report {
  /** Twice the steps that it has finished, plus one during a step. */
  readonly progress: number;
  /** Whether its JavaScript is waiting, and not computing. */
  readonly waiting: boolean;
  readonly history: string;
}

/** The collectives that passed the shared-memory barrier, which native code has not seen. */
type Passed = [sequence: number, code: number][];

/** Asks every member what it has called. Their native side answers, even while their JavaScript is busy. */
export async function describeStall(team: TeamContext, number: number, title: string, passed: Passed): Promise<Stall> {
  const { worldPes, pe: own } = team;
  const reports: (Report | undefined)[] = worldPes.map(() => undefined);
  native.teamInquire(number);
  for (const end = performance.now() + ANSWER_MS; reports.includes(undefined) && performance.now() < end; ) {
    await Bun.sleep(POLL_MS);
    for (const [pe, text] of native.teamTakeReports(number).entries()) {
      if (text) reports[pe] = parse(text, passed);
    }
  }
  const progress = reports[own]?.progress ?? 0;
  const those = (test: (report: Report) => boolean) =>
    worldPes.filter((_, pe) => pe !== own && (!reports[pe] || test(reports[pe])));
  // Members that are behind are to blame. If all have entered the step, one that is computing most likely is.
  const suspects = [
    those((report) => report.progress < progress),
    those((report) => report.progress === progress && !report.waiting),
    those((report) => report.progress === progress),
  ];
  const pes = suspects.find((list) => list.length > 0) ?? those(() => true);
  const missing = new Set(pes);
  const histories = [...Map.groupBy(worldPes, (_, pe) => reports[pe]?.history ?? "no answer")];
  histories.sort((a, b) => Number(missing.has(b[1][0])) - Number(missing.has(a[1][0])));
  const lines = histories.slice(0, MOST_HISTORIES).map(([text, members]) => `  ${listPes(team, members)}: ${text}`);
  if (histories.length > MOST_HISTORIES) lines.push(`  and ${histories.length - MOST_HISTORIES} more`);
  return {
    text: [`${title} waits for ${listPes(team, pes)}. The last collectives of each:`, ...lines].join("\n"),
    pes,
  };
}

function parse(text: string, passed: Passed): Report {
  const [[progress, waiting], ...entries] = text.split("\n").map((line) => line.split(" "));
  const labelOf = (code: number, root = 0, length = 0) => `${nameOf(code)}(${describeArguments(code, root, length)})`;
  const labels = new Map(passed.map(([sequence, code]) => [sequence, labelOf(code)]));
  for (const words of entries) {
    const [sequence, code, root, length] = words.map(Number);
    labels.set(sequence, words.slice(4).join(" ") || labelOf(code, root, length));
  }
  const latest = [...labels].sort((a, b) => a[0] - b[0]).slice(-HISTORY_LENGTH);
  const history = latest.map(([sequence, label]) => `#${sequence} ${label}`).join(", ") || "none";
  return { progress: Number(progress), waiting: waiting === "1", history };
}
