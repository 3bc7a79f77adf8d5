/** Names the content that was left out for the model. The event holds only its position. */

import type { ContextPart, Redactions } from "../api/types";
import { callsOf, repliesOf, type Turn } from "./model";

const EXCERPT_CHARS = 40;

/** `turn` is the one that has the part, if that is loaded. */
export function describePart({ kind, index = 0, call_id, attachment }: ContextPart, turn?: Turn): string {
  // Positions count from the turn's opening.
  const loadedTurn = turn?.opening ? turn : undefined;
  const steers = loadedTurn?.entries.flatMap((entry) => (entry.kind === "steer" ? entry.message : [])) ?? [];
  const message = kind === "message" ? [loadedTurn?.opening, ...steers][index] : undefined;
  const call = turn && callsOf(turn).find(({ id }) => id === call_id);
  if (attachment != null) {
    const holder = call?.end && "result" in call.end ? call.end : message;
    const name = holder?.attachments?.[attachment]?.name;
    return name ? `the file ${name}` : "an earlier file";
  }
  switch (kind) {
    case "message":
      return quote("message", message);
    case "reply":
      return quote("reply", loadedTurn && repliesOf(loadedTurn)[index]?.message);
    case "result":
      return call ? `the result of ${call.tool}` : "an earlier tool result";
    case "summary":
      return "a summary of earlier messages";
  }
}

function quote(noun: string, message?: Redactions & { text: string }): string {
  if (!message?.text || message.erased) return `an earlier ${noun}`;
  const characters = [...message.text.slice(0, 2 * EXCERPT_CHARS + 1)];
  return `the ${noun} “${characters.slice(0, EXCERPT_CHARS).join("")}${characters.length > EXCERPT_CHARS ? "…" : ""}”`;
}
