/** Builds logs for tests. */

import type { EventData, LogEvent } from "../api/types";

type Entry = [turnId: string | null, type: string, data?: object];

const usage = { input_tokens: 1, output_tokens: 1, cost_usd: null };

export function buildLog(...entries: Entry[]): LogEvent[] {
  return entries.map(([turn_id, type, data = {}], index) => ({ turn_id, type, data, seq: index + 1 }) as LogEvent);
}

export function opened(id: string, opening: Partial<EventData["user_message"]> = {}): Entry {
  return [id, "user_message", { text: id, key: null, ...opening }];
}

export function called(id: string, ...callIds: string[]): Entry {
  const calls = callIds.map((call_id) => ({ call_id, tool: "mail", arguments: {} }));
  return [id, "assistant_message", { message_id: `${id} calls`, text: "", calls }];
}

export function answered(id: string): Entry[] {
  return [
    [id, "assistant_message", { message_id: `${id} answer`, text: `answer ${id}`, calls: [] }],
    [id, "turn_completed", { usage, partial_reason: null }],
  ];
}

export function completedTurn(id: string, parent_turn_id?: string, sibling_index?: number): Entry[] {
  return [opened(id, { parent_turn_id, sibling_index }), [id, "turn_started"], ...answered(id)];
}
