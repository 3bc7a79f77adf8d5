/** What became of a call, in a word. Only a completed call is ever a success. */

import type { Deed, ErrorInfo, JsonObject, Question } from "../api/resources";
import { isCliTool } from "./cli";
import { outputOf } from "./commands";
import { type Call, callsOf, type Log, type Turn } from "./model";
import { isAllDone } from "./plans";

export interface CallStatus {
  label: string;
  tone: "busy" | "success" | "warning" | "danger" | "neutral";
}

const FAILURES: Record<string, CallStatus> = {
  denied: { label: "Denied", tone: "danger" },
  rejected: { label: "Rejected", tone: "danger" },
  expired: { label: "Expired", tone: "neutral" },
  cancelled: { label: "Cancelled", tone: "neutral" },
  skipped: { label: "Skipped", tone: "warning" },
  deferred: { label: "Deferred", tone: "warning" },
  timeout: { label: "Timed out", tone: "danger" },
  tool_unavailable: { label: "No such tool", tone: "danger" },
  outcome_unknown: { label: "Outcome unknown", tone: "warning" },
};

export function errorOf({ end }: Call): ErrorInfo | undefined {
  return end && "error" in end ? end.error : undefined;
}

export function isAsking(call: Call): boolean {
  return !call.end && call.inputs.some((input) => !input.settlement);
}

/** The first question that holds the turn up, be it of a call, of a step or after a restore. */
export function openQuestionIn(turn: Turn): Question | undefined {
  const ofCalls = callsOf(turn).flatMap((call) => (call.end ? [] : call.inputs));
  const ofSteps = turn.entries.flatMap((entry) => ("input" in entry ? entry.input : []));
  return [...ofCalls, ...ofSteps.filter(({ question }) => !question.deferred)].find((input) => !input.settlement)
    ?.question;
}

export function statusOf(call: Call): CallStatus {
  const error = errorOf(call);
  if (call.finding) return { label: `Recorded as ${call.finding.happened ? "done" : "not done"}`, tone: "neutral" };
  if (error) return FAILURES[error.code] ?? { label: "Failed", tone: "danger" };
  const output = call.end && "result" in call.end ? outputOf(call.tool, call.end.result) : undefined;
  if (output && output.exit_code !== 0) return { label: `Exit code ${output.exit_code ?? "unknown"}`, tone: "warning" };
  if (call.end && call.plan && !isAllDone(call.plan)) return { label: "Not all done", tone: "warning" };
  if (call.end) return { label: call.end.replayed ? "Done earlier" : "Done", tone: "success" };
  if (isAsking(call)) return { label: "Waiting for you", tone: "warning" };
  if (call.phase === "with_provider") return { label: "Waiting for the provider", tone: "busy" };
  if (call.plan) return { label: "Running", tone: "busy" };
  // The start of a call that a CLI does not ask about is recorded only at its end.
  if (isCliTool(call.tool)) return { label: "Running", tone: "busy" };
  return { label: { proposed: "Pending", running: "Running", parked: "Waiting" }[call.phase], tone: "busy" };
}

/** The arguments that a person gave in the model's place. A deferred call's edit runs in a later turn. */
export function editedArguments(call: Call): JsonObject | undefined {
  return call.inputs.findLast((input) => input.settlement?.edited && !input.question.deferred)?.settlement?.edited;
}

/** The call that asked, and those that ran it later in turns of their own. None until the first is loaded. */
export function callsFrom({ turns }: Log, { call_id, input_id }: Question): Call[] {
  const asker = turns.flatMap(callsOf).find(({ id }) => id === call_id);
  const later = turns.filter(({ opening }) => opening?.input_id === input_id);
  return asker ? [asker, ...later.flatMap((turn) => callsOf(turn).slice(0, 1))] : [];
}

/** The writes and sends that these turns started. */
export function deedsOf(turns: readonly Turn[]): Deed[] {
  const acted = turns.flatMap(callsOf).filter((call) => call.effect && call.effect !== "read");
  return acted.map((call) => ({ tool: call.tool, state: stateOf(call) })).filter((deed) => deed.state !== "not_done");
}

function stateOf(call: Call): Deed["state"] {
  const error = errorOf(call);
  if (call.finding) return call.finding.happened ? "done" : "not_done";
  if (error) return error.code === "outcome_unknown" ? "unknown" : "failed";
  return call.end ? "done" : "started";
}
