/** The message that the model is writing. It is never part of the log. */

import type { Delta, LogEvent } from "../api/types";
import type { Reply } from "./model";

export interface Draft {
  turnId: string;
  messageId: string;
  text: string;
  reasoning: string;
}

const ENDS_A_DRAFT = ["assistant_message", "turn_completed", "turn_failed", "turn_cancelled"];

export function extendDraft(draft: Draft | undefined, delta: Delta): Draft {
  const { turn_id: turnId, message_id: messageId } = delta;
  const base = draft?.messageId === messageId ? draft : { turnId, messageId, text: "", reasoning: "" };
  const field = delta.type === "text_delta" ? "text" : "reasoning";
  return { ...base, [field]: base[field] + delta.text };
}

export function endsDraft(event: LogEvent, draft: Draft): boolean {
  if (event.type === "model_call_failed") return event.data.message_id === draft.messageId;
  return event.turn_id === draft.turnId && ENDS_A_DRAFT.includes(event.type);
}

export function draftAsReply({ messageId, text, reasoning }: Draft): Reply {
  return { kind: "reply", id: messageId, message: { text, reasoning }, calls: [], isDraft: true };
}
