/** API errors, and retries of requests whose outcome is unknown. */

const INSUFFICIENT_STORAGE = 507;

const RETRY_DELAYS_MS = [400, 1000, 2000, 4000];

/** An error response from the server. `status` is 0 if no response arrived. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    detail: string,
  ) {
    super(detail);
  }
}

export function hasStatus(error: unknown, status: number): boolean {
  return error instanceof ApiError && error.status === status;
}

/** The request may or may not have taken effect. */
export function isOutcomeUnknown(error: unknown): boolean {
  if (hasStatus(error, INSUFFICIENT_STORAGE)) return false;
  return error instanceof ApiError && (error.status === 0 || error.status === 408 || error.status >= 500);
}

/** Resolves to null on a 404. */
export function nullIfNotFound<T>(request: Promise<T>): Promise<T | null> {
  return request.catch((error) => (hasStatus(error, 404) ? null : Promise.reject(error)));
}

export function codeOf(error: unknown): string | undefined {
  return error instanceof ApiError ? error.code : undefined;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Retries a request while its outcome is unknown. Use it only for idempotent requests. */
export async function withRetries<T>(attempt: () => Promise<T>): Promise<T> {
  for (const delayMs of RETRY_DELAYS_MS) {
    try {
      return await attempt();
    } catch (error) {
      if (!isOutcomeUnknown(error)) throw error;
      await new Promise((resume) => setTimeout(resume, delayMs));
    }
  }
  return attempt();
}
