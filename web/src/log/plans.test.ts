import { expect, test } from "vitest";
import { pendingRequestsOf, statusOf } from "./calls";
import { foldLog } from "./fold";
import { callsOf, isIdle } from "./model";
import { leafStepsOf, statusOfStep, stepProblemsOf } from "./plans";
import { buildLog, called, opened } from "./testLogs";
import { threadUsageOf } from "./usage";

type Entry = Parameters<typeof buildLog>[number];

const usage = { input_tokens: 1, output_tokens: 1, cost_usd: 0.5 };
const outline = (step_id: string, more = {}) => ({ step_id, title: `do ${step_id}`, ...more });
const of = (step_id: string, type: string, data = {}): Entry => ["t", type, { call_id: "c", step_id, ...data }];
const made = (steps: object[], data = {}): Entry => ["t", "plan_made", { call_id: "c", steps, ...data }];
const started = (id: string, data = {}) => of(id, "step_started", { step_thread_id: id, step_turn_id: id, ...data });
const asks = (id: string, data = {}) =>
  of(id, "input_requested", { call_id: "its own", input_id: "i", kind: "approval", ...data });

function fold(...entries: Entry[]) {
  const log = foldLog(buildLog(opened("t"), ["t", "turn_started"], called("t", "c", "d"), ...entries));
  const turn = log.turns[0];
  const call = turn && callsOf(turn)[0];
  if (!turn || !call?.plan) throw new Error("There is no plan.");
  return { log, turn, call, plan: call.plan, labels: leafStepsOf(call.plan).map((step) => statusOfStep(step).label) };
}

test("a step goes through its states, and is paid for once", () => {
  const states: [Entry, string][] = [
    [made([outline("a")]), "Waiting"],
    [started("a"), "Running"],
    [asks("a"), "Needs approval"],
    [of("a", "input_resolved", { call_id: "its own", input_id: "i", decision: "approve" }), "Running"],
    [of("a", "step_continued", { stage: "check", attempt: 1 }), "Being checked"],
    [of("a", "step_continued", { stage: "retry", attempt: 2, rejection: "No source." }), "Retrying"],
    [of("a", "step_completed", { status: "completed", verified: true, usage }), "Verified"],
    [["t", "turn_completed", { usage }], "Verified"],
  ];
  const upTo = (count: number) => fold(...states.slice(0, count).map(([entry]) => entry));
  expect(states.flatMap((_, index) => upTo(index + 1).labels)).toEqual(states.map(([, label]) => label));
  expect(stepProblemsOf(upTo(6).plan)).toMatchObject([{ reason: "Attempt 1 was rejected: No source." }]);
  expect(threadUsageOf(upTo(8).log).cost_usd).toBe(0.5);
});

test("a map's items take its place, and steps that failed for one reason are grouped", () => {
  const { labels, plan, call } = fold(
    made([outline("a"), outline("m", { map_over: "a" })]),
    of("a", "step_completed", { status: "completed" }),
    of("m", "step_expanded", { steps: [outline("m/x"), outline("m/y")], withheld: ["steps.title"] }),
    of("m/x", "step_completed", { status: "failed", reason: "Down." }),
    of("m/y", "step_completed", { status: "failed", reason: "Down." }),
    ["t", "tool_call_completed", { call_id: "c", result: {} }],
  );
  expect(labels).toEqual(["Done", "Failed", "Failed"]);
  expect(leafStepsOf(plan).map(({ title }) => title)).toEqual(["do a", undefined, undefined]);
  expect(stepProblemsOf(plan)).toMatchObject([{ reason: "Down.", steps: [{ id: "m/x" }, { id: "m/y" }] }]);
  expect(statusOf(call).label).toBe("Not all done");
});

test("a turn works while it waits on steps, and a deferred question holds nothing up but settles later", () => {
  const start = [made([outline("a")]), started("a")];
  expect(isIdle(fold(...start, ["t", "turn_waiting", { on: "steps" }]).turn)).toBe(false);
  const blocked: Entry[] = [...start, asks("a"), ["t", "turn_waiting"]];
  expect(isIdle(fold(...blocked).turn)).toBe(true);
  expect(isIdle(fold(...blocked, of("a", "input_resolved", { input_id: "i", decision: "approve" })).turn)).toBe(false);
  expect(pendingRequestsOf(fold(...start, asks("a")).turn)[0]?.step_id).toBe("a");
  const deferred = [...start, asks("a", { deferred: true })];
  expect(fold(...deferred).labels).toEqual(["Running"]);
  expect(pendingRequestsOf(fold(...deferred).turn)).toEqual([]);
  const { turn } = fold(...deferred, [null, "input_resolved", { call_id: "x", input_id: "i", decision: "reject" }]);
  expect(turn.entries.at(-1)).toMatchObject({ input: { outcome: { status: "rejected" } } });
});

test("an input is attached to no step if two running steps have its step id", () => {
  const twin = { call_id: "d" };
  const { turn, labels } = fold(
    made([outline("a")]),
    made([outline("a")], twin),
    started("a"),
    started("a", twin),
    asks("a"),
  );
  expect([labels, turn.entries.at(-1)?.kind]).toEqual([["Running"], "step_input"]);
});
