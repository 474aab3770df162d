// SHIM: the old names, until their last callers have moved.
import type { TeamContext } from "../runtime/team-context.ts";
import { MessageLayer, messagesOf } from "./message-layer.ts";

export class Mail extends MessageLayer {
  static override of(_: unknown): Mail {
    return Mail.prototype;
  }

  forTeam(team: TeamContext): ReturnType<typeof messagesOf> {
    return messagesOf(team);
  }
}
