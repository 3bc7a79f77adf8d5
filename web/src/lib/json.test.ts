import { expect, test } from "vitest";
import { parseArguments } from "./format";
import { ExactNumber, isSameValue, parseResponse, parseUserJson, stringify } from "./json";

const NUMBERS = ["1234567890123456789", "-9007199254740993", "9".repeat(400), "1.0", "1.50", "-0.0", "1e+22", "1E-7"];

test.each(NUMBERS)("%s is written as it was read", (number) => {
  const json = `{"arguments":{"a":[${number},{"__proto__":${number}}],"b":"\\\\\\" ${number}"}}`;
  expect(stringify(parseResponse(json))).toBe(json);
  expect(stringify(parseUserJson(json))).toBe(json);
});

test("the app's own fields stay plain numbers", () => {
  expect(parseResponse('{"usage":{"cost_usd":1e-06},"result":{"cost_usd":2.0}}')).toStrictEqual({
    usage: { cost_usd: 0.000001 },
    result: { cost_usd: new ExactNumber("2.0") },
  });
});

test("a typed number that the server would change is refused", () => {
  expect(() => parseUserJson("[0.12345678901234567890]")).toThrow("would be rounded to 0.12345678901234568");
  expect(() => parseUserJson("[9007199254740993.0]")).toThrow("would be rounded");
  expect(() => parseUserJson("[1e-999]")).toThrow("would be rounded to 0");
  expect(() => parseUserJson("[1e999]")).toThrow("too large");
});

test.each(['{"a":01}', '{"a":1.}', "{1.0:2}"])("%s is not JSON", (text) => {
  expect(() => parseUserJson(text)).toThrow("not valid JSON");
});

test("a number is not an object of arguments", () => {
  expect(() => parseArguments("1.0")).toThrow("JSON object");
});

test("numbers are compared by their exact value", () => {
  expect(isSameValue(new ExactNumber("1.0"), 1)).toBe(true);
  expect(isSameValue(new ExactNumber("9007199254740993"), 9007199254740992)).toBe(false);
  expect(isSameValue("1", 1)).toBe(false);
});

test("a long text with many escapes is parsed", () => {
  const result = '"\n'.repeat(1_000_000);
  expect(parseResponse<{ result: string }>(JSON.stringify({ result })).result === result).toBe(true);
});
