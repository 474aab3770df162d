import { type ActiveMessage, remoteHandlerOf } from "./active-message.ts";
import { CompletionScope } from "./completion-scope.ts";
import { RemoteHandler } from "./remote-handler.ts";
import type { Sender } from "./sender.ts";
import { MARK_SETTLED } from "./wire.ts";

let groups = 0;

/** Messages that can be awaited to completion apart from the program's others. Nothing here is collective. */
export class TaskGroup implements AsyncDisposable {
  readonly #id = ++groups;
  readonly #remotes = new Map<object, RemoteHandler>();
  /** Its messages in the world that it was last used in. */
  #sent: { readonly sender: Sender; readonly scope: CompletionScope } | undefined;

  /** `message.send`, within this group. */
  send<A extends unknown[]>(message: ActiveMessage<A, unknown>, pe: number, ...args: NoInfer<A>): boolean {
    return this.#remote(message, pe).send(pe, args);
  }

  /** `message.sendAll`, within this group. */
  sendAll<A extends unknown[]>(message: ActiveMessage<A, unknown>, ...args: NoInfer<A>): boolean {
    return this.#remote(message).sendAll(args);
  }

  /** `message.call`, within this group. */
  async call<A extends unknown[], R>(message: ActiveMessage<A, R>, pe: number, ...args: NoInfer<A>): Promise<R> {
    return this.#remote(message, pe).call(pe, args) as Promise<R>;
  }

  /** `message.callAll`, within this group. */
  async callAll<A extends unknown[], R>(message: ActiveMessage<A, R>, ...args: NoInfer<A>): Promise<R[]> {
    return this.#remote(message).callAll(args) as Promise<R[]>;
  }

  /**
   * Resolves when the handlers of the group's messages so far have settled. Messages that those handlers sent are not
   * the group's. The group may be used again.
   */
  async wait(): Promise<void> {
    // An unused group knows no world, but a loop that awaits it must still let handlers run.
    if (!this.#sent) return new Promise(setImmediate);
    const { sender, scope } = this.#sent;
    const used = this.#remotes.size > 0;
    for (const remote of this.#remotes.values()) remote.release();
    this.#remotes.clear();
    // A group that was waited for may be disposed of after its world has ended.
    if (used) sender.runtime.assertLive();
    if (!sender.runtime.ended) await sender.wait(scope);
  }

  /** `await using` waits for the group at the end of its scope. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.wait();
  }

  /** The group's own sending end for a message. Adds `pe`, or else the whole team, to the targets of the next wait. */
  #remote(message: object, ...pe: [] | [number]): RemoteHandler {
    let remote = this.#remotes.get(message);
    if (!remote) {
      const { ledger, name } = remoteHandlerOf(message);
      remote = new RemoteHandler(ledger, name, this.#id);
      this.#remotes.set(message, remote);
    }
    const { team, sender } = remote.ledger;
    team.assertLive();
    if (this.#sent?.sender !== sender) {
      this.#sent = { sender, scope: new CompletionScope(sender, "a task group", MARK_SETTLED, this.#id) };
    }
    const { scope } = this.#sent;
    if (pe.length === 1) scope.addTarget(team.worldPes[team.checkPe(pe[0])]);
    else for (const worldPe of team.worldPes) scope.addTarget(worldPe);
    return remote;
  }
}
