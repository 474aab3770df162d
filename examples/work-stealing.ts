// Counts the ways to place N queens. All the work starts on PE 0, and idle PEs steal it from the others' queues.
//
//   phyllo run -n 4 examples/work-stealing.ts [N]
import { activeMessage, init, Region } from "phyllo";

/** A partial solution: the next row to fill, and bit masks of its squares that the queens so far attack. */
type Board = [row: number, columns: number, left: number, right: number];

const world = await init();
const queens = Number(process.argv[2] ?? 12);
if (!Number.isInteger(queens) || queens < 1 || queens > 20) world.abort("N must be a whole number from 1 to 20", 2);

/** Boards with fewer free rows than this are too little work to share. */
const SMALLEST_TASK = 8;

function* moves([row, columns, left, right]: Board): Generator<Board> {
  for (let free = ~(columns | left | right) & (2 ** queens - 1); free !== 0; free &= free - 1) {
    const queen = free & -free;
    yield [row + 1, columns | queen, (left | queen) << 1, (right | queen) >> 1];
  }
}

function solve(board: Board): number {
  return board[0] === queens ? 1 : moves(board).reduce((sum, next) => sum + solve(next), 0);
}

// The owner takes the newest board, and a thief the older half, which holds the largest tasks.
const queue: Board[] = world.pe === 0 ? [[0, 0, 0, 0]] : [];
const steal = activeMessage(world, "steal", () => queue.splice(0, queue.length >> 1));

// Termination detection: PE 0 holds the count of boards that are queued, in flight or being solved. Zero ends the job.
const unfinished = await Region.create(world, "i32", 1);
if (world.pe === 0) unfinished.storeSync(0, 0, 1);
await world.barrier();

let [solutions, tasks] = [0, 0];
for (;;) {
  const board = queue.pop();
  if (board) {
    const children = queens - board[0] > SMALLEST_TASK ? [...moves(board)] : undefined;
    if (!children) solutions += solve(board);
    // Count the children before any can be stolen and finished. The await also lets this PE serve steal requests.
    await unfinished.fetchAdd(0, 0, (children?.length ?? 0) - 1);
    queue.push(...(children ?? []));
    tasks++;
  } else if ((await unfinished.load(0, 0)) > 0) {
    queue.push(...(await steal.call(Math.floor(Math.random() * world.size))));
  } else break;
}

const [total, shares] = [await world.allreduce(solutions), await world.allgather(tasks)];
if (world.pe === 0) console.log(`${total} solutions for ${queens} queens; tasks by PE: ${shares.join(", ")}`);
