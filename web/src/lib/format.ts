import type { JsonObject } from "../api/resources";
import { isNumber, parseTyped, stringify } from "./json";

const DAY_MS = 86_400_000;

export function formatDuration(ms: number): string {
  if (ms < 1000) return `${ms} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}

export function formatBytes(bytes: number): string {
  if (bytes < 1024) return `${bytes} B`;
  if (bytes < 1024 ** 2) return `${Math.round(bytes / 1024)} KiB`;
  return `${Number((bytes / 1024 ** 2).toFixed(1))} MiB`;
}

export function formatCount(count: number, noun: string): string {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatTime(time: string): string {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** To the second, and with the date unless that is today's. */
export function formatMoment(time: string): string {
  const dateStyle = new Date(time).toDateString() === new Date().toDateString() ? undefined : "medium";
  return new Date(time).toLocaleString(undefined, { dateStyle, timeStyle: "medium" });
}

export function periodOf(time: string, now = new Date()): string {
  const midnight = (date: Date) => new Date(date).setHours(0, 0, 0, 0);
  const daysAgo = Math.round((midnight(now) - midnight(new Date(time))) / DAY_MS);
  if (daysAgo < 1) return "Today";
  if (daysAgo < 2) return "Yesterday";
  return daysAgo < 8 ? "Past week" : "Earlier";
}

export function asText(value: unknown): string {
  return typeof value === "string" ? value : stringify(value, 2);
}

/** Spells out the characters that reorder text or take no room, by which one address can pass for another. */
export function revealHidden(text: string): string {
  const hidden = /[\u00ad\u200b\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
  return text.replace(hidden, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

export function parseArguments(text: string): JsonObject {
  const value = parseTyped(text);
  if (typeof value !== "object" || !value || Array.isArray(value) || isNumber(value))
    throw new Error("Arguments are a JSON object.");
  return value as JsonObject;
}
