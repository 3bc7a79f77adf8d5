/** Logs and ledgers name users by id. */

import { signal } from "@preact/signals";
import { useEffect } from "preact/hooks";
import { type Colleague, team } from "../api/team";
import { isMe, may, server } from "./account";

const NOT_LISTED = new Map([
  ["@owner", "Owner"],
  ["@stranger", "A stranger"],
]);

const names = signal(new Map<string, string>());
let isLoading = false;

async function listed(): Promise<Colleague[]> {
  if (may("admin")) return team.users();
  return may("chat") ? team.colleagues() : [];
}

async function load(): Promise<void> {
  if (isLoading) return;
  isLoading = true;
  // An id will do where the name is not to be had.
  const users = await listed().catch(() => undefined);
  if (users) names.value = new Map(users.map(({ user_id, name }) => [user_id, name]));
  isLoading = false;
}

export function nameAmong(known: ReadonlyMap<string, string>, userId: string): string {
  return known.get(userId) ?? NOT_LISTED.get(userId) ?? userId;
}

export function useNames(isNeeded = true): (userId: string) => string {
  const known = names.value;
  useEffect(() => {
    if (isNeeded) void load();
  }, [isNeeded]);
  return (userId) => (isMe(userId) ? server().user.name : nameAmong(known, userId));
}
