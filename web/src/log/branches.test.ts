import { expect, test } from "vitest";
import { branchThrough, otherBranchEffects, versionCount } from "./branches";
import { foldLog } from "./fold";
import { buildLog, completedTurn, opened } from "./testLogs";

// a ─ b ─ c, and a ─ B. Each turn has four events.
const events = buildLog(
  ...completedTurn("a"),
  ...completedTurn("b", "a"),
  ...completedTurn("c", "b"),
  ...completedTurn("B", "a", 1),
);
const whole = foldLog(events);
const lastPage = foldLog(events.slice(-4));

test.each([
  [undefined, "aB"],
  ["a", "aB"],
  ["b", "abc"],
  ["not loaded", "aB"],
])("the branch through %s is %s", (turnId, chain) => {
  const { turns, isComplete } = branchThrough(whole, turnId);
  expect([turns.map(({ id }) => id).join(""), isComplete]).toEqual([chain, true]);
});

test("an interrupt goes ahead of the queue, in the branch and in the order of running", () => {
  const log = foldLog(
    buildLog(
      opened("a"),
      opened("x", { sibling_index: 1 }),
      opened("q", { parent_turn_id: "a" }),
      opened("r", { parent_turn_id: "q" }),
      ["r", "turn_cancelled"],
      opened("I", { parent_turn_id: "a" }),
      ["x", "turn_requeued"],
      ["q", "turn_requeued", { parent_turn_id: "I" }],
    ),
  );
  for (const chosen of [undefined, "a", "q"]) {
    expect(
      branchThrough(log, chosen)
        .turns.map(({ id }) => id)
        .join(""),
    ).toBe("aIqr");
  }
  expect(log.turns.map(({ id }) => id).join("")).toBe("arIxq");
  expect(branchThrough(log).turns.map((turn) => versionCount(log, turn))).toEqual([2, 1, 1, 1]);
});

test("the last page shows that older pages have more of the branch and more versions", () => {
  expect(branchThrough(lastPage).isComplete).toBe(false);
  expect(lastPage.turns.map((turn) => versionCount(lastPage, turn))).toEqual([2]);
  expect(whole.turns.map((turn) => versionCount(whole, turn))).toEqual([1, 2, 1, 2]);
});

test("an ancestor's effect is never left behind, whether or not it is loaded", () => {
  const effects = [
    { turn_id: "a", seq: 2, tool: "ancestor", state: "done" },
    { turn_id: "b", seq: 6, tool: "certainly nothing", state: "not_done" },
    { turn_id: "c", seq: 10, tool: "left", state: "unknown" },
  ] as const;
  expect(otherBranchEffects(effects, branchThrough(whole))).toEqual([effects[2]]);
  expect(otherBranchEffects(effects, branchThrough(lastPage))).not.toContain(effects[0]);
});
