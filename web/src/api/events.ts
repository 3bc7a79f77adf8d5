/** The events that the app knows. A field that is false or empty may be left out, and other types may arrive. */

import type {
  Attachment,
  Deed,
  Effect,
  Effort,
  ErrorInfo,
  Gaps,
  JsonObject,
  Question,
  Rating,
  Usage,
} from "./resources";

/** `artifact_id` names the uncut fields of an event that was cut to fit. */
interface Cut extends Gaps {
  artifact_id?: string;
}

interface CallEnd extends Gaps {
  call_id: string;
  duration_ms?: number;
  replayed?: boolean;
  /** The earlier call whose result this is. */
  replay_of?: string;
}

export interface Outline {
  step_id: string;
  title: string;
  depends_on?: string[];
  map_over?: string | null;
}

/** A step's id is unique within its call to `plan` or `delegate`. */
interface OfStep extends Cut {
  call_id: string;
  step_id: string;
}

/** The position of a text or a file in the model's context. */
export interface ContextPart {
  turn_id: string;
  kind: "message" | "reply" | "result" | "summary";
  index?: number;
  call_id?: string | null;
  /** An index into the attachments of the message or result. Without one, the text is meant. */
  attachment?: number | null;
}

export interface EventData {
  user_message: Cut & {
    text: string;
    key: string | null;
    agent?: string;
    profile?: string;
    effort?: Effort;
    attachments?: Attachment[];
    parent_turn_id?: string;
    sibling_index?: number;
    steer?: boolean;
    input_id?: string;
    stage?: "step" | "delegate" | "verifier";
  };
  turn_requeued: { parent_turn_id?: string };
  turn_started: { model: string; cli?: boolean };
  cli_prompted: { prompt_id: string; process: string; history: string; version?: string | null };
  cli_took: { prompt_id: string };
  cli_planned: Cut & { entries?: { content: string; status: string }[] };
  cli_stopped: { prompt_id: string; reason: string };
  assistant_message: Cut & {
    message_id: string;
    text: string;
    calls: { call_id: string; tool: string; arguments: JsonObject }[];
    reasoning?: string;
    interrupted?: boolean;
    by_server?: boolean;
    correction?: string;
    /** Named where it is not the one that the turn started with. */
    model?: string;
    economy?: boolean;
    fallback?: boolean;
    context_tokens?: number;
    context_window?: number;
  };
  model_call_failed: { message_id: string; error: ErrorInfo; probe?: boolean };
  content_omitted: { part: ContextPart; reason: "refused" | "too_long" | "unsupported"; model?: string };
  results_shrunk: object;
  context_summarised: Cut & { summary: string };
  turn_limited: { must: "converge" | "answer"; message: string };
  tool_call_started: { call_id: string; effect: Effect; permit?: string };
  tool_call_waiting: { call_id: string; on?: string };
  job_reported: Cut & {
    call_id: string;
    status: "completed" | "failed" | "cancelled";
    result?: unknown;
    cost_usd?: number | null;
  };
  tool_call_resumed: { call_id: string };
  tool_call_completed: Cut & CallEnd & { result: unknown; attachments?: Attachment[] };
  tool_call_failed: CallEnd & { error: ErrorInfo };
  input_requested: Question;
  turn_restored: { input_id: string; message: string };
  thread_imported: { from_thread_id: string };
  input_resolved: {
    input_id: string;
    call_id: string;
    decision: "approve" | "reject" | "expire" | "cancel";
    by?: string;
    reason?: string;
    remember?: boolean;
    arguments?: JsonObject;
    answer?: JsonObject;
  };
  plan_made: Cut & { call_id: string; steps: Outline[]; notes?: string[] };
  step_expanded: OfStep & { steps?: Outline[]; dropped?: string[]; dropped_count?: number };
  step_started: OfStep & { step_thread_id: string; step_turn_id: string };
  step_continued: OfStep & {
    step_turn_id: string;
    stage: "check" | "retry";
    attempt: number;
    rejection?: string | null;
  };
  step_completed: OfStep & {
    status: "completed" | "partial" | "failed" | "skipped" | "cancelled";
    answer?: string;
    reason?: string | null;
    verified?: boolean | null;
    usage?: Usage | null;
  };
  outcome_recorded: Gaps & { call_id: string; happened: boolean; by?: string; note?: string };
  turn_waiting: { on?: "steps" | "job" | null; until?: string | null };
  turn_paused: { until: string; gives_up_at: string };
  turn_resumed: object;
  cancel_requested: object;
  turn_completed: { usage: Usage; partial_reason: string | null; partial_detail?: string };
  turn_failed: { usage: Usage; error: ErrorInfo };
  turn_cancelled: { usage: Usage; partial_reason: string };
  turn_rated: { rated_turn_id: string; rating?: Rating | null; comment?: string };
  thread_forked: { from_thread_id: string; left_behind?: Deed[] };
  event_erased: { seqs: number[] };
}

export type LogEvent = {
  [Type in keyof EventData]: { type: Type; seq: number; turn_id: string | null; time: string; data: EventData[Type] };
}[keyof EventData];

export interface EventPage {
  events: LogEvent[];
  has_more: boolean;
  tip: number;
}

export interface Delta {
  type: "text_delta" | "reasoning_delta";
  turn_id: string;
  message_id: string;
  text: string;
}
