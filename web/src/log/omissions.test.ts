import { expect, test } from "vitest";
import type { ContextPart } from "../api/types";
import { foldLog } from "./fold";
import { describePart } from "./omissions";
import { answered, buildLog, called, opened } from "./testLogs";

const { turnsById } = foldLog(
  buildLog(
    opened("a", { text: "x".repeat(50) }),
    ["a", "user_message", { text: "also", steer: true, attachments: [{ name: "scan.pdf" }] }],
    called("a", "c1"),
    ["a", "tool_call_completed", { call_id: "c1", result: "", attachments: [{ name: "chart.png" }] }],
    ...answered("a"),
  ),
);

test.each<[Omit<ContextPart, "turn_id">, string, string]>([
  [{ kind: "message" }, `the message “${"x".repeat(40)}…”`, "an earlier message"],
  [{ kind: "message", index: 1, attachment: 0 }, "the file scan.pdf", "an earlier file"],
  [{ kind: "reply", index: 1 }, "the reply “answer a”", "an earlier reply"],
  [{ kind: "result", call_id: "c1" }, "the result of mail", "an earlier tool result"],
  [{ kind: "result", call_id: "c1", attachment: 0 }, "the file chart.png", "an earlier file"],
])("%o is %s", (part, loaded, notLoaded) => {
  expect(describePart({ ...part, turn_id: "a" }, turnsById.get("a"))).toBe(loaded);
  expect(describePart({ ...part, turn_id: "a" })).toBe(notLoaded);
});
