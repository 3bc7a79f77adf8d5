/** Every request but a stream. Addresses are relative, so that the app works under a mount's prefix. */

import { signal } from "@preact/signals";
import { parseResponse, stringify } from "../lib/json";
import { ApiError } from "./errors";
import { withRightOfWay } from "./lanes";

const TIMEOUT_MS = 20_000;
const GATEWAY_FAILURES = [502, 504];

export const reachable = signal(true);
export const signedOut = signal(false);

type Query = Record<string, string | number | null | undefined>;

interface Options {
  query?: Query;
  json?: object;
  file?: Blob;
  headers?: Record<string, string>;
  timeoutMs?: number;
  /** Takes the place of the time limit. */
  signal?: AbortSignal;
}

/** A template tag that escapes what is put into a path. */
export function path(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

export function address(route: string, query: Query = {}): string {
  const given = Object.entries(query).flatMap(([name, value]) => (value == null ? [] : [[name, String(value)]]));
  return given.length ? `v1/${route}?${new URLSearchParams(given)}` : `v1/${route}`;
}

export async function request<T = void>(method: string, route: string, options: Options = {}): Promise<T> {
  const { query, json, file, headers, timeoutMs = TIMEOUT_MS, signal } = options;
  let response: Response;
  let body: string;
  try {
    response = await withRightOfWay(
      fetch(address(route, query), {
        method,
        body: json ? stringify(json) : file,
        headers: { ...(json && { "Content-Type": "application/json" }), ...headers },
        signal: signal ?? AbortSignal.timeout(timeoutMs),
        cache: "no-store",
      }),
    );
    body = await response.text();
  } catch {
    signal?.throwIfAborted();
    reachable.value = false;
    throw new ApiError(0, "unreachable", "The server cannot be reached.");
  }
  reachable.value = !GATEWAY_FAILURES.includes(response.status);
  if (response.status === 401) signedOut.value = true;
  if (!response.ok) throw problemIn(response.status, body);
  try {
    return body ? parseResponse<T>(body) : (undefined as T);
  } catch {
    throw new ApiError(0, "unreadable", "Something other than the server answered.");
  }
}

function problemIn(status: number, body: string): ApiError {
  const fallback = `The server answered with status ${status}.`;
  try {
    const { code = "unknown", detail } = JSON.parse(body);
    return new ApiError(status, code, typeof detail === "string" ? detail : fallback);
  } catch {
    return new ApiError(status, "unknown", fallback);
  }
}
