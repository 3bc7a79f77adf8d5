import type { Settlement } from "../log/model";
import { isMe } from "../state/account";
import { useNames } from "../state/names";

export function useDeciderName({ by, byName }: Settlement): string | undefined {
  const nameOf = useNames(!!by && !byName && !isMe(by));
  const name = byName ?? (by && nameOf(by));
  return name === by ? undefined : name;
}

/** Names the person who decided, unless that is the reader. */
export function Decider({ settlement }: { settlement: Settlement }) {
  const { status, by } = settlement;
  const name = useDeciderName(settlement);
  if (!by || isMe(by) || (status !== "approved" && status !== "rejected")) return null;
  return (
    <>
      {" "}
      · by <bdi>{name ?? "another user"}</bdi>
    </>
  );
}
