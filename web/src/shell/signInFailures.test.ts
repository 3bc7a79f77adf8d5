import { expect, test } from "vitest";
import { signInFailure } from "./signInFailures";

test("a URL cannot set the text of a failure", () => {
  expect(signInFailure(null)).toBeUndefined();
  expect(signInFailure("no_role")).toContain("no role");
  for (const code of ["Call 555-0100", "constructor"]) expect(signInFailure(code)).toMatch(/^The sign-in failed/);
});
