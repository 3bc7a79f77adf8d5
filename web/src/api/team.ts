/**
 * The routes for users, tokens, organizations and the audit log. An operator sets `org_id` to name another
 * organization.
 */

import { allPages, apiUrl, path, request } from "./http";
import type { JsonObject, Page } from "./types";

const ERASE_TIMEOUT_MS = 180_000;

export interface Colleague {
  user_id: string;
  name: string;
}

export interface User extends Colleague {
  org_id: string;
  role: string;
  rights: string[];
  active: boolean;
  origin: "owner" | "local" | "oidc" | "host";
  created_at: string;
}

export interface Role {
  name: string;
  rights: string[];
}

export interface Token {
  token_id: string;
  name: string;
  /** With none, it has whatever rights its user has. */
  scopes: string[] | null;
  created_at: string;
  expires_at: string | null;
}

interface TokenDraft {
  name: string;
  scopes?: string[];
  expires_in_s?: number;
}

export interface Organization {
  org_id: string;
  name: string;
  created_at: string;
}

export interface AuditEntry {
  entry_id: number;
  time: string;
  user_id: string;
  action: string;
  detail: JsonObject;
}

export type AuditQuery = Partial<Record<"org_id" | "action" | "user_id" | "since" | "until", string>>;

type UserRef = Pick<User, "user_id" | "org_id">;
type WithSecret<T> = T & { token: string };

export const team = {
  colleagues: () =>
    allPages(
      (cursor) => request<Page & { colleagues: Colleague[] }>("GET", "colleagues", { query: { cursor } }),
      (page) => page.colleagues,
    ),
  users: (org_id?: string) =>
    allPages(
      (cursor) => request<Page & { users: User[] }>("GET", "users", { query: { org_id, cursor } }),
      (page) => page.users,
    ),
  me: () => request<User>("GET", "users/me"),
  roles: () => request<{ roles: Role[]; rights: string[] }>("GET", "roles"),
  addUser: (json: { name: string; role: string; org_id?: string }) =>
    request<WithSecret<User>>("POST", "users", { json }),
  changeUser: ({ user_id, org_id }: UserRef, json: Partial<Pick<User, "name" | "role" | "active">>) =>
    request("PATCH", path`users/${user_id}`, { query: { org_id }, json }),
  eraseUser: ({ user_id, org_id }: UserRef) =>
    request("DELETE", path`users/${user_id}`, { query: { org_id }, timeoutMs: ERASE_TIMEOUT_MS }),
  exportUrl: ({ user_id, org_id }: UserRef) => apiUrl(path`users/${user_id}/export`, { org_id }),
  eraseEvent: (threadId: string, seq: number, query: { owner?: string; org?: string }) =>
    request<{ seqs: number[]; other_threads: number }>("POST", path`threads/${threadId}/events/${String(seq)}/erase`, {
      query,
      timeoutMs: ERASE_TIMEOUT_MS,
    }),

  tokens: ({ user_id, org_id }: UserRef) =>
    request<{ tokens: Token[] }>("GET", path`users/${user_id}/tokens`, { query: { org_id } }),
  createToken: ({ user_id, org_id }: UserRef, json: TokenDraft) =>
    request<WithSecret<Token>>("POST", path`users/${user_id}/tokens`, { query: { org_id }, json }),
  revokeToken: ({ org_id }: UserRef, id: string) => request("DELETE", path`tokens/${id}`, { query: { org_id } }),

  organisations: () => request<{ organisations: Organization[] }>("GET", "organisations"),
  addOrganization: (json: { org_id: string; name?: string }) => request("POST", "organisations", { json }),

  audit: (query: AuditQuery & { before?: number; limit: number }) =>
    request<{ entries: AuditEntry[]; has_more: boolean }>("GET", "audit", { query }),
  auditExportUrl: (query: AuditQuery, format: "csv" | "jsonl") => apiUrl("audit/export", { ...query, format }),
};
