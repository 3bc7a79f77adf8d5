import { expect, test } from "vitest";
import { timesFrom, timingOf } from "./timing";

const once = (localTime: string, zone: string) => timesFrom({ repeats: false, cron: "", localTime, zone }).at;

test("a one-off time is read on its zone's clock, also as that changes", () => {
  expect(once("2030-01-02T00:00", "Asia/Kathmandu")).toBe("2030-01-01T18:15:00.000Z");
  expect(once("2030-03-10T03:00", "America/New_York")).toBe("2030-03-10T07:00:00.000Z");
  expect(once("2030-10-27T02:30", "Europe/Berlin")).toBe("2030-10-27T00:30:00.000Z");
  expect(() => once("2030-03-10T02:30", "America/New_York")).toThrow("leave that time out");
  expect(() => once("2030-03-10T02:30", "Mars/Olympus")).toThrow("not a time zone");
});

test("times are sent only if they were changed", () => {
  const saved = { cron: null, at: "2020-01-02T07:00:30.000Z", timezone: "Europe/Berlin" };
  const timing = timingOf(saved);
  expect(timing.localTime).toBe("2020-01-02T08:00");
  expect(timesFrom(timing, saved)).toEqual({});
  expect(timesFrom({ ...timing, repeats: true }, saved)).toEqual({ cron: timing.cron, timezone: "Europe/Berlin" });
});
