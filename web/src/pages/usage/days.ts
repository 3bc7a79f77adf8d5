/** Date helpers for usage reports. Days are dates in UTC, written as 2030-01-31. */

import type { DayRange } from "../../api/types";

const DAY_MS = 86_400_000;

const dayAt = (ms: number) => new Date(ms).toISOString().slice(0, 10);

export function lastDays(count: number, now = Date.now()): DayRange {
  return { since: dayAt(now - (count - 1) * DAY_MS), until: dayAt(now) };
}

/** Each day of the range, or its last `maxDays`. */
export function daysIn({ since, until }: DayRange, maxDays: number): string[] {
  const end = Date.parse(until);
  const length = Math.min(maxDays, (end - Date.parse(since)) / DAY_MS + 1);
  return Array.from({ length }, (_, index) => dayAt(end - (length - 1 - index) * DAY_MS));
}

export function formatDay(day: string): string {
  return new Date(day).toLocaleDateString(undefined, { dateStyle: "medium", timeZone: "UTC" });
}
