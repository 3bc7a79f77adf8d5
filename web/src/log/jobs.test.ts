import { expect, test } from "vitest";
import { statusOf } from "./calls";
import { foldLog } from "./fold";
import { callsOf } from "./model";
import { buildLog, called, opened } from "./testLogs";
import { threadUsageOf } from "./usage";

type Entry = Parameters<typeof buildLog>[0];

const report = { call_id: "c", status: "completed", cost_usd: 2 };
const usage = (cost_usd: number) => ({ usage: { input_tokens: 1, output_tokens: 1, cost_usd } });
const parked: Entry[] = [
  opened("a"),
  ["a", "turn_started"],
  called("a", "c"),
  ["a", "tool_call_waiting", { call_id: "c", on: "job" }],
  ["a", "turn_waiting", { on: "job", until: "then" }],
];

test("a steer does not end the wait for a job", () => {
  const { turns } = foldLog(buildLog(...parked, opened("a", { steer: true })));
  expect(turns[0]).toMatchObject({ status: "waiting", wait: { on: "job", until: "then" } });
  expect(turns.flatMap(callsOf).map((call) => statusOf(call).label)).toEqual(["Waiting for the provider"]);
  const woken = foldLog(buildLog(...parked, ["a", "job_reported", report]));
  expect(woken.turns[0]).toMatchObject({ status: "running", wait: undefined });
});

test("a job's cost counts once, in time or late, and not again in a fork", () => {
  const cost = (...rest: Entry[]) => threadUsageOf(foldLog(buildLog(...parked, ...rest))).cost_usd;
  const late: Entry[] = [
    ["a", "turn_cancelled", usage(1)],
    [null, "job_reported", report],
  ];
  expect(cost(["a", "job_reported", report], ["a", "turn_completed", usage(3)])).toBe(3);
  expect(cost(...late)).toBe(3);
  expect(cost(...late, [null, "thread_forked"])).toBeNull();
});
