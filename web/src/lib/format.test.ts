import { expect, test } from "vitest";
import type { Usage } from "../api/types";
import {
  escapeInvisible,
  formatBytes,
  formatDuration,
  formatUsage,
  formatUsd,
  parseArguments,
  periodOf,
} from "./format";

test("quantities are short, and never round up to a unit's limit", () => {
  expect([0, 1500, 59_990, 125_000].map(formatDuration)).toEqual(["0 ms", "1.5 s", "1 min 0 s", "2 min 5 s"]);
  expect([5, 2048, 25 * 1024 ** 2].map(formatBytes)).toEqual(["5 B", "2 KiB", "25 MiB"]);
});

test("periods go by the calendar", () => {
  const times = ["2030-01-10T00:01", "2030-01-09T23:59", "2030-01-03T12:00", "2030-01-02T12:00"];
  const periods = times.map((time) => periodOf(time, new Date("2030-01-10T00:05")));
  expect(periods).toEqual(["Today", "Yesterday", "Past week", "Earlier"]);
});

test.each(["", "{", "[]", "null", "1"])("%j is rejected as arguments", (text) => {
  expect(() => parseArguments(text)).toThrow(/JSON/);
});

test("characters that reorder or hide text are escaped", () => {
  expect(escapeInvisible("a\u202eb\u{e0041} é")).toBe("a\\u{202e}b\\u{e0041} é");
});

test("a small sum keeps its digits, and never rounds to nothing", () => {
  const sums = [0, 0.00001, 0.0123, 0.5, 1234.567];
  expect(sums.map(formatUsd)).toEqual(["$0.00", "under $0.0001", "$0.0123", "$0.50", "$1,234.57"]);
});

test.each<[Partial<Usage>, string]>([
  [{ cost_usd: null }, "no price · 3 tokens"],
  [{ cost_usd: 0, unpriced_tokens: 3 }, "no price · 3 tokens"],
  [{ cost_usd: 0 }, "$0.00 · 3 tokens"],
  [{ unpriced_tokens: 1, estimated: true }, "$2.00 (estimated, partly unpriced) · 3 tokens"],
  [{ cached_tokens: 2 }, "$2.00 · 3 tokens (2 cached)"],
])("%j reads as %s", (usage, words) => {
  expect(formatUsage({ input_tokens: 2, output_tokens: 1, cost_usd: 2, ...usage })).toBe(words);
});
