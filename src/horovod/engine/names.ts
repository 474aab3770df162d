// All that an engine knows about each name, so that a submission costs one look-up.
import type { Step } from "./steady.ts";
import type { Task } from "./task.ts";

export class Name {
  /** This rank's operation, until it settles. */
  task: Task | undefined;
  /** Its place in the cache of agreements. */
  slot: number | undefined;
  /** The names beside which it was last submitted. */
  step: Step | undefined;

  constructor(readonly text: string) {}
}

/** A name is kept while it is pending or cached. */
export class Names {
  /** Oldest first. */
  pending: Task[] = [];
  readonly #known = new Map<string, Name>();

  /** Adds the name if it is new. */
  entry(text: string): Name {
    let name = this.#known.get(text);
    if (!name) {
      name = new Name(text);
      this.#known.set(text, name);
    }
    return name;
  }

  taskOf(text: string): Task | undefined {
    return this.#known.get(text)?.task;
  }

  add(task: Task): void {
    task.entry.task = task;
    this.pending.push(task);
  }

  /** Frees the names of pending tasks. Stand-ins among `tasks` were never pending. */
  remove(tasks: readonly Task[]): void {
    let left = this.pending.length;
    for (const task of tasks) {
      if (task.entry.task === task) {
        task.entry.task = undefined;
        left--;
      }
      this.forgetIfUnused(task.entry);
    }
    this.pending = left === 0 ? [] : this.pending.filter((task) => task.entry.task === task);
  }

  forgetIfUnused(name: Name): void {
    if (name.task || name.slot !== undefined || this.#known.get(name.text) !== name) return;
    this.#known.delete(name.text);
  }
}
