import { expect, test } from "vitest";
import { erasableIn } from "./erasure";
import { foldLog, replaceEvents } from "./fold";
import { answerOf } from "./model";
import { answered, buildLog, called, completedTurn, opened } from "./testLogs";

const events = buildLog(
  opened("a", { erased: true }),
  ["a", "turn_started"],
  called("a", "c"),
  ["a", "tool_call_completed", { call_id: "c", result: "x".repeat(500) }],
  ...answered("a"),
  ...completedTurn("b", "a"),
  [null, "outcome_recorded", { call_id: "c", note: "It came." }],
  [null, "turn_rated", { rated_turn_id: "a", rating: "up" }],
  [null, "turn_rated", { rated_turn_id: "b", comment: "Wrong." }],
);

test("a turn's erasable events include later notes and comments on it", () => {
  const [first = [], second = []] = foldLog(events).turns.map((turn) => erasableIn(events, turn));
  expect(first.map(({ seq, label }) => `${seq} ${label}`)).toEqual([
    "3 Reply that calls mail",
    "4 Result of mail",
    "5 Reply",
    "11 Note on mail",
  ]);
  expect(first[1]?.excerpt).toHaveLength(100);
  expect(second.map(({ excerpt }) => excerpt)).toEqual(["b", "answer b", "Wrong."]);
});

test("a tombstone takes its event's place, and is no answer", () => {
  const held = buildLog(...completedTurn("a"));
  const tombstone = { message_id: "m", text: "[erased]", calls: [], erased: true };
  const again = buildLog(opened("a"), ["a", "turn_started"], ["a", "assistant_message", tombstone]);
  const replaced = replaceEvents(held.slice(1), again);
  expect(replaced.map(({ seq }) => seq)).toEqual([2, 3, 4]);
  expect(foldLog(replaced).turns.map(answerOf)).toEqual([undefined]);
});
