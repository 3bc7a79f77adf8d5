import { expect, test } from "vitest";
import { NO_FILTER, queryFor } from "./auditFilter";

test("a range of days takes in the whole of its last", () => {
  expect(queryFor({ action: " user. ", userId: "ann", from: "2030-01-01", to: "2030-01-31" })).toEqual({
    action: "user.",
    user_id: "ann",
    since: new Date(2030, 0, 1).toISOString(),
    until: new Date(2030, 1, 1).toISOString(),
  });
});

test("what is empty, or a year that no server reads, filters nothing", () => {
  expect(queryFor(NO_FILTER)).toEqual({});
  expect(queryFor({ ...NO_FILTER, from: "0001-01-01", to: "20301-01-01" })).toEqual({});
});
