import { expect, test } from "vitest";
import { ApiError, withRetries } from "./errors";

test("a full store is not retried", async () => {
  let attempts = 0;
  const send = () => {
    attempts += 1;
    return Promise.reject(new ApiError(507, "store_full", "The store has reached its size limit."));
  };
  await expect(withRetries(send)).rejects.toThrow("size limit");
  expect(attempts).toBe(1);
});
