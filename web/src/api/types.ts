/** What the HTTP interface serves, as far as the app reads it. */

export type JsonObject = Record<string, unknown>;
export type AttachmentKind = "image" | "pdf" | "text" | "other";
export type OnBusy = "queue" | "steer" | "interrupt";
export type Rating = "up" | "down";
export type Action = "allow" | "ask" | "defer" | "deny";
export type Effect = "read" | "write" | "send";
export type EffectState = "started" | "done" | "failed" | "not_done" | "unknown";
export type Effort = "none" | "minimal" | "low" | "medium" | "high" | "xhigh";
export type Stage = "step" | "delegate" | "verifier" | "summary";
export type Grouping = "day" | "user" | "model" | "tool";
export type InputStatus = "pending" | "approved" | "rejected" | "expired" | "cancelled";

export interface Page {
  has_more: boolean;
  next_cursor: string | null;
}

export interface ErrorInfo {
  code: string;
  message: string;
}

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  /** Null where nothing had a price, which is not the same as free. */
  cost_usd: number | null;
  cached_tokens?: number;
  unpriced_tokens?: number;
  estimated?: boolean;
}

export interface ServerInfo {
  version: string;
  model: string;
  demo: boolean;
  agents: { name: string; description: string; cli: boolean }[];
  user: { user_id: string; org_id: string; name: string; role: string; rights: string[] };
  attachment_kinds: AttachmentKind[];
  limits: { message_bytes: number; attachment_bytes: number };
}

/** Thread ids are per user, so another's thread is named with its owner. */
export interface ThreadRef {
  id: string;
  owner?: string;
}

export interface ThreadInfo {
  thread_id: string;
  title: string;
  thread_class: "chat" | "execution";
  profile: string | null;
  active_turn_id: string | null;
  updated_at: string;
  snippet?: string | null;
}

export interface SharedThread extends ThreadInfo {
  owner: string;
  owner_name: string;
}

export interface Readers {
  user_ids: string[];
  organisation: boolean;
}

/** Why content may be missing. */
export interface Redactions {
  erased?: boolean;
  /** The fields that the reader's rights keep from them. */
  withheld?: string[];
}

export interface Attachment {
  attachment_id: string;
  name: string;
  media_type: string;
  kind: AttachmentKind;
  size: number;
}

export interface ModelChoice {
  profile?: string;
  effort?: Effort;
}

export interface NewTurn extends ModelChoice {
  text: string;
  agent?: string;
  on_busy?: OnBusy;
  attachments?: string[];
  parent_turn_id?: string;
}

export interface Redo extends ModelChoice {
  text?: string;
}

/** What a person is asked, as both the log and the inbox give it. */
export interface InputRequest extends Redactions {
  input_id: string;
  kind: string;
  call_id: string;
  tool: string;
  arguments: JsonObject;
  artifact_id?: string | null;
  preview: string | null;
  why: string;
  rule: string;
  reason?: string | null;
  message?: string | null;
  form?: JsonObject | null;
  url?: string | null;
  deferred?: boolean;
  /** Set where a step asks. The call is then in that step's thread. */
  step_id?: string | null;
  expires_at: string;
}

/** How an input was settled. */
export interface Resolution {
  by: string | null;
  by_name: string | null;
  reason: string | null;
  remember: boolean;
  arguments: JsonObject | null;
  answer: JsonObject | null;
}

export interface InputInfo extends InputRequest {
  /** Null in a list. */
  resolution: Resolution | null;
  follow_up_turn_id: string | null;
  status: InputStatus;
  thread_id: string;
  turn_id: string;
  step_thread_id?: string | null;
  thread_class: ThreadInfo["thread_class"];
  created_at: string;
  asked_by: string;
  asked_by_name: string;
  /** The role that must approve. */
  approver: string | null;
  self_approval: boolean;
  can_approve: boolean;
}

export interface Answer {
  decision: "approve" | "reject";
  content?: JsonObject;
  reason?: string;
  remember?: boolean;
}

export interface EffectSummary {
  tool: string;
  state: EffectState;
}

export interface EffectInfo extends EffectSummary {
  turn_id: string;
  seq: number;
}

export interface ToolInfo {
  name: string;
  description: string;
  effect: Effect;
  input_schema: JsonObject;
  idempotent: boolean;
  connection: string | null;
  enabled: boolean;
}

export interface SetupProblem {
  where: string;
  message: string;
}

export interface ToolList {
  tools: ToolInfo[];
  problems: SetupProblem[];
}

export interface McpServer {
  name: string;
  transport: string;
  state: "connecting" | "ready" | "down" | "needs_sign_in";
  error: string | null;
  protocol_version: string | null;
  tool_count: number;
  auth: "none" | "headers" | "client_credentials" | "oauth" | "identity";
}

export interface SkillInfo {
  name: string;
  description: string;
  origin: "folder" | "installed";
  package: string | null;
  enabled: boolean;
  revision: number | null;
  missing_tools: string[];
  warnings: string[];
}

export interface SkillList {
  skills: SkillInfo[];
  problems: SetupProblem[];
}

export interface SkillRevision {
  revision: number;
  created_at: string;
  by: string;
}

export interface SkillDetail extends SkillInfo {
  text: string;
  files: { path: string; size: number }[];
  revisions: SkillRevision[];
}

export interface Rule {
  name: string;
  tool: string;
  when: string | null;
  action: Action;
  reason: string | null;
}

export interface Explanation {
  action: Action;
  rule: string;
  enabled: boolean;
  rules: { rule: Rule; matched: boolean | null; error?: string | null }[];
}

export interface Connection {
  connection_id: string;
  provider: string;
  label: string;
  owner: "user" | "org";
  state: "connected" | "needs_sign_in" | "revoked";
}

export interface NewConnection extends Pick<Connection, "provider" | "owner"> {
  label?: string;
  credential: string;
}

export interface Memory {
  memory_id: string;
  kind: string;
  text: string;
  created_at: string;
}

export interface ProfileSettings {
  description: string;
  default: boolean;
  model: string;
  economy?: string | null;
  turn_usd?: number | null;
  effort?: Effort | null;
  efforts: Effort[];
  stages: Partial<Record<Stage, { model?: string | null; effort?: Effort | null }>>;
}

export interface Profile {
  name: string;
  description: string;
  default: boolean;
  source: "config" | "admin";
  model: string;
  effort: Effort | null;
  efforts: Effort[];
  /** For admins alone. */
  settings?: ProfileSettings | null;
}

export interface ProfileList {
  profiles: Profile[];
  models: string[];
}

export interface UsageRow {
  key: string;
  calls: number;
  input_tokens: number;
  cached_tokens: number;
  output_tokens: number;
  cost_usd: number | null;
  unpriced_calls: number;
  estimated_calls: number;
}

export interface DayLimit {
  limit: "budget.user_day_usd" | "budget.org_day_usd";
  limit_usd: number;
  spent_usd: number;
}

/** Dates in UTC. Both ends count. */
export interface DayRange {
  since: string;
  until: string;
}

export interface UsageReport extends DayRange {
  by: Grouping;
  rows: UsageRow[];
  total: UsageRow;
  today: DayLimit[];
}

/** `artifact_id` names the uncut fields of an event that was cut to fit. */
interface Cut extends Redactions {
  artifact_id?: string;
}

interface CallEnd extends Redactions {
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
  input_requested: InputRequest;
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
  outcome_recorded: Redactions & { call_id: string; happened: boolean; by?: string; note?: string };
  turn_waiting: { on?: "steps" | "job" | null; until?: string | null };
  turn_paused: { until: string; gives_up_at: string };
  turn_resumed: object;
  cancel_requested: object;
  turn_completed: { usage: Usage; partial_reason: string | null; partial_detail?: string };
  turn_failed: { usage: Usage; error: ErrorInfo };
  turn_cancelled: { usage: Usage; partial_reason: string };
  turn_rated: { rated_turn_id: string; rating?: Rating | null; comment?: string };
  thread_forked: { from_thread_id: string; left_behind?: EffectSummary[] };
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
