import type { InputInfo } from "../api/resources";
import { isMe } from "../state/account";
import { InputCard } from "./InputCard";
import { ThreadLink } from "./ThreadLink";

/** An approver is shown the call and whose it is. Its thread is not theirs to open. */
export function InboxItem({ input }: { input: InputInfo }) {
  return (
    <div class="inbox-item">
      {isMe(input.asked_by) ? (
        <ThreadLink threadId={input.thread_id} />
      ) : (
        <strong>
          For <bdi>{input.asked_by_name}</bdi>
        </strong>
      )}
      <InputCard input={{ question: input }} listed={input} />
    </div>
  );
}
