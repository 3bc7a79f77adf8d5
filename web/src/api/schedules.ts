/** The routes for schedules. */

import { allPages, path, request } from "./http";
import type { JsonObject, Page } from "./types";

export interface Definition {
  name: string;
  text: string;
  /** It has either this or `at`. */
  cron: string | null;
  at: string | null;
  timezone: string;
  agent: string;
  profile: string | null;
  context: JsonObject;
  on_input: "wait" | "refuse";
  skip_approvals: boolean;
}

export interface Firing {
  number: number;
  /** Null for a run on request. */
  due_at: string | null;
  fired_at: string;
  outcome: "started" | "skipped" | "failed";
  reason: string | null;
  /** How many times it stands for. Missed ones share an entry. */
  count: number;
  thread_id: string | null;
  turn_status: "queued" | "running" | "waiting" | "completed" | "failed" | "cancelled" | null;
}

export interface Schedule extends Definition {
  schedule_id: string;
  user_id: string;
  user_name: string;
  status: "active" | "paused" | "finished" | "offboarded";
  next_at: string | null;
  last_firing: Firing | null;
}

export const schedules = {
  list: (isAllUsers: boolean) =>
    allPages(
      (cursor) =>
        request<Page & { schedules: Schedule[] }>("GET", "schedules", { query: { all: String(isAllUsers), cursor } }),
      (page) => page.schedules,
    ),
  get: (id: string) => request<Schedule>("GET", path`schedules/${id}`),
  add: (json: Partial<Definition>) => request("POST", "schedules", { json }),
  change: (id: string, json: Partial<Definition> & { paused?: boolean }) =>
    request("PATCH", path`schedules/${id}`, { json }),
  remove: (id: string) => request("DELETE", path`schedules/${id}`),
  run: (id: string, key: string) => request("POST", path`schedules/${id}/run`, { headers: { "Idempotency-Key": key } }),
  firings: (id: string, cursor: string | undefined, limit: number) =>
    request<Page & { firings: Firing[] }>("GET", path`schedules/${id}/firings`, { query: { cursor, limit } }),
  preview: (cron: string, timezone: string, count: number) =>
    request<{ times: string[] }>("GET", "schedules/preview", { query: { cron, timezone, count } }),
};
