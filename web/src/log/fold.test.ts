import { expect, test } from "vitest";
import { effectsOf, statusOf } from "./calls";
import { foldLog, mergeEvents } from "./fold";
import { answerOf, callsOf } from "./model";
import { answered, buildLog, called, completedTurn, opened } from "./testLogs";

const busy = buildLog(
  opened("a"),
  ["a", "turn_started"],
  called("a", "c"),
  ["a", "input_requested", { input_id: "i", call_id: "c", deferred: true }],
  ["a", "tool_call_failed", { call_id: "c", error: { code: "deferred" } }],
  opened("b", { parent_turn_id: "a" }),
  ["a", "user_message", { text: "also", steer: true }],
  ["a", "invented_later", { call_id: "c" }],
  ...answered("a"),
  [null, "input_resolved", { input_id: "i", call_id: "c", decision: "reject", reason: "no" }],
  [null, "turn_rated", { rated_turn_id: "a", rating: "up" }],
);

test("each event finds its turn, also among queued turns and after the turn's end", () => {
  const { turns } = foldLog(busy);
  expect(turns).toMatchObject([
    { id: "a", status: "completed", rating: "up", entries: [{ kind: "reply" }, { kind: "steer" }, { kind: "reply" }] },
    { id: "b", status: "queued", entries: [] },
  ]);
  expect(turns.flatMap(callsOf)[0]?.inputs[0]?.outcome).toMatchObject({ status: "rejected", reason: "no" });
});

test("pages, overlaps and repeats in any order give the same log", () => {
  for (let cut = 0; cut < busy.length; cut++) {
    const pieces = [busy.slice(cut, cut + 2), busy.slice(cut), busy.slice(0, cut + 1), busy.slice(-1)];
    expect(pieces.reduce(mergeEvents, [])).toEqual(busy);
  }
});

test("any end of a log can be folded, and keeps the turns' order", () => {
  for (let cut = 0; cut <= 5; cut++) expect(foldLog(busy.slice(cut)).turns.map(({ id }) => id)).toEqual(["a", "b"]);
  expect(foldLog(busy.slice(-2)).turns).toEqual([]);
});

test("a cancel ends a turn's wait", () => {
  const events = buildLog(opened("a"), ["a", "turn_started"], ["a", "turn_waiting"], ["a", "cancel_requested"]);
  expect(foldLog(events.slice(0, 3)).turns).toMatchObject([{ status: "waiting" }]);
  expect(foldLog(events).turns).toMatchObject([{ status: "running", isStopping: true }]);
});

test("a reply that was corrected is no answer", () => {
  const reply = { message_id: "m", text: "bad", calls: [], correction: "Again." };
  expect(foldLog(buildLog(opened("a"), ["a", "assistant_message", reply])).turns.map(answerOf)).toEqual([undefined]);
});

test("a fork is marked on the last turn that it copied", () => {
  const events = buildLog(
    ...completedTurn("a"),
    [null, "thread_forked", { from_thread_id: "t" }],
    ...completedTurn("b", "a"),
  );
  expect(foldLog(events).turns.map(({ fork }) => fork?.from_thread_id)).toEqual(["t", undefined]);
});

test.each(["denied", "rejected", "outcome_unknown", "cancelled", "invented_later"])("%s is no success", (code) => {
  const events = buildLog(opened("a"), called("a", "c"), ["a", "tool_call_failed", { call_id: "c", error: { code } }]);
  const tones = foldLog(events)
    .turns.flatMap(callsOf)
    .map((call) => statusOf(call).tone);
  expect(tones).toEqual([expect.stringMatching(/danger|warning|neutral/)]);
});

test("a turn's effects are the writes and sends that may have happened", () => {
  const error = { code: "outcome_unknown" };
  const events = buildLog(
    opened("a"),
    called("a", "read", "never started", "unknown", "found undone"),
    ["a", "tool_call_started", { call_id: "read", effect: "read" }],
    ["a", "tool_call_started", { call_id: "unknown", effect: "send" }],
    ["a", "tool_call_started", { call_id: "found undone", effect: "write" }],
    ["a", "tool_call_failed", { call_id: "unknown", error }],
    ["a", "tool_call_failed", { call_id: "found undone", error }],
    [null, "outcome_recorded", { call_id: "found undone", happened: false }],
  );
  expect(effectsOf(foldLog(events).turns)).toEqual([{ tool: "mail", state: "unknown" }]);
});

test("an outage is one entry however long it lasts, and a steer does not end its pause", () => {
  const events = buildLog(
    opened("a"),
    ["a", "model_call_failed", { error: { message: "first" } }],
    ["a", "turn_paused", { until: "soon" }],
    ["a", "turn_resumed"],
    ["a", "model_call_failed", { error: { message: "second" } }],
    ["a", "turn_paused", { until: "later" }],
    ["a", "user_message", { text: "also", steer: true }],
    ["a", "turn_resumed"],
  );
  const entries = [{ kind: "failures", count: 2, last: { message: "second" }, wasPaused: true }, { kind: "steer" }];
  expect(foldLog(events.slice(0, -1)).turns).toMatchObject([{ status: "waiting", pause: { until: "later" }, entries }]);
  expect(foldLog(events).turns).toMatchObject([{ status: "running", pause: undefined }]);
});
