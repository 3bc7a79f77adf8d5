import { expect, test } from "vitest";
import { foldLog } from "./fold";
import { answered, buildLog, completedTurn, opened } from "./testLogs";
import { contextUseOf, threadUsageOf } from "./usage";

const priced = { usage: { input_tokens: 5, output_tokens: 5, cost_usd: 0.5 } };

test("a total of unpriced turns has no price, and a mixed one says so", () => {
  expect(threadUsageOf(foldLog(buildLog(...completedTurn("a")))).cost_usd).toBeNull();
  const mixed = buildLog(...completedTurn("a"), opened("b"), ["b", "turn_failed", priced], opened("c"));
  expect(threadUsageOf(foldLog(mixed))).toMatchObject({ cost_usd: 0.5, input_tokens: 6, unpriced_tokens: 2 });
});

test("what a fork copied is not counted again", () => {
  const events = buildLog(
    opened("a"),
    ["a", "turn_completed", priced],
    [null, "thread_forked"],
    ...completedTurn("b", "a"),
  );
  expect(threadUsageOf(foldLog(events))).toMatchObject({ cost_usd: null, input_tokens: 1 });
});

test("the context is as full as the last reply that was measured", () => {
  const reply = { message_id: "m", text: "", calls: [], context_tokens: 30, context_window: 100 };
  const { turns } = foldLog(buildLog(opened("a"), ["a", "assistant_message", reply], ...answered("a"), opened("b")));
  expect(contextUseOf(turns)).toEqual({ tokens: 30, window: 100 });
  expect(contextUseOf(turns.slice(1))).toBeUndefined();
});
