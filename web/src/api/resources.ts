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
export interface Gaps {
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

export interface ModelWish {
  profile?: string;
  effort?: Effort;
}

export interface NewTurn extends ModelWish {
  text: string;
  agent?: string;
  on_busy?: OnBusy;
  attachments?: string[];
  parent_turn_id?: string;
}

export interface Redo extends ModelWish {
  text?: string;
}

/** What a person is asked, as both the log and the inbox give it. */
export interface Question extends Gaps {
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

export interface InputInfo extends Question {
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

export interface Deed {
  tool: string;
  state: EffectState;
}

export interface EffectInfo extends Deed {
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
