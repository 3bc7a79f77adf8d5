/** Messages for sign-in failures. The URL carries only a code, so a link cannot put its own text on the page. */

const FAILURES = new Map([
  ["", "That sign-in link is not valid."],
  ["expired", "The sign-in took too long, or began in another browser. Try again."],
  ["denied", "The sign-in was declined at the identity provider."],
  ["provider_error", "The identity provider answered with an error. The server's log has the detail."],
  ["provider_unavailable", "The identity provider cannot be reached. Try again later."],
  ["invalid_token", "The identity provider's answer failed a check. The server's log has the detail."],
  ["no_role", "Your account has no role on this server. Ask an admin."],
  ["too_many_groups", "Your account is in too many groups for the identity provider to list. Ask an admin."],
  ["no_organisation", "Your account belongs to no organisation on this server. Ask an admin."],
  ["offboarded", "Your access to this server has been ended. Ask an admin."],
]);

export function signInFailure(code: string | null): string | undefined {
  return code === null ? undefined : (FAILURES.get(code) ?? "The sign-in failed. The server's log has the detail.");
}
