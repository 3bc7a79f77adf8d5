/** Finds the events of a turn that have content to erase. */

import type { LogEvent } from "../api/types";
import { asText } from "../lib/format";
import { callsOf, type Turn } from "./model";

const EXCERPT_CHARS = 100;

export interface Erasable {
  seq: number;
  label: string;
  excerpt: string;
}

export function erasableIn(events: readonly LogEvent[], turn: Turn): Erasable[] {
  const tools = new Map(callsOf(turn).map(({ id, tool }) => [id, tool]));
  return events.flatMap((event) => {
    const { data, seq, turn_id } = event;
    const tool = "call_id" in data ? tools.get(data.call_id) : undefined;
    // A rating, a late decision and a recorded outcome come after the turn, and carry no turn's id.
    const belongs = turn_id === turn.id || tool || ("rated_turn_id" in data && data.rated_turn_id === turn.id);
    const content = belongs && !("erased" in data && data.erased) && contentOf(event, tool ?? "a call");
    return content ? [{ seq, label: content[0], excerpt: asText(content[1]).slice(0, EXCERPT_CHARS) }] : [];
  });
}

function contentOf({ type, data }: LogEvent, tool: string): [label: string, content: unknown] | undefined {
  switch (type) {
    case "user_message":
      return ["Message", data.text];
    case "assistant_message":
      return data.calls.length
        ? [`Reply that calls ${data.calls.map((call) => call.tool).join(", ")}`, data.text]
        : ["Reply", data.text];
    case "context_summarised":
      return ["Summary", data.summary];
    case "tool_call_completed":
      return [`Result of ${tool}`, data.result];
    case "job_reported":
      return [`Report on ${tool}`, data.result];
    case "tool_call_failed":
      return [`Error of ${tool}`, data.error.message];
    case "model_call_failed":
    case "turn_failed":
      return [type === "turn_failed" ? "The turn's error" : "The model's error", data.error.message];
    case "input_requested":
      return data.message ? [`Question from ${tool}`, data.message] : undefined;
    case "input_resolved": {
      const detail = data.reason ?? data.answer ?? data.arguments;
      return detail ? [`Decision on ${tool}`, detail] : undefined;
    }
    case "cli_planned":
      return ["To-do list", data.entries?.map((entry) => entry.content).join(", ") ?? ""];
    case "plan_made":
      return ["Plan", data.steps.map((step) => step.title).join(", ")];
    case "step_expanded":
      return data.steps?.length
        ? [`Items of ${data.step_id}`, data.steps.map((step) => step.title).join(", ")]
        : undefined;
    case "step_continued":
      return data.rejection ? [`Rejection of ${data.step_id}`, data.rejection] : undefined;
    case "step_completed": {
      const detail = data.answer || data.reason;
      return detail ? [`Outcome of ${data.step_id}`, detail] : undefined;
    }
    case "outcome_recorded":
      return data.note ? [`Note on ${tool}`, data.note] : undefined;
    case "turn_rated":
      return data.comment ? ["Comment on the answer", data.comment] : undefined;
    default:
      return undefined;
  }
}
