import { api } from "../api";
import { TopBar } from "../shell/TopBar";
import { server } from "../state/account";
import { threadList } from "../state/threadList";
import { Badge } from "../ui/Badge";
import { useResource } from "../ui/useResource";
import { useThread } from "./context";
import { ThreadMenu } from "./ThreadMenu";

export function ChatHeader({ isNew }: { isNew: boolean }) {
  const thread = useThread();
  const { demo, model } = server();
  const lastModel = thread.feed.log.value.turns.findLast((turn) => turn.model)?.model ?? model;
  const exists = thread.feed.state.value === "ready";
  const listed = thread.owner ? undefined : threadList.threads.value;
  const listedTitle = listed?.find(({ thread_id }) => thread_id === thread.id)?.title;
  const info = useResource(
    async () => exists && thread.loadInfo(),
    `${exists} ${listedTitle} ${thread.feed.erasedAt.value}`,
  );
  const readers = useResource(async () => (exists && !thread.owner ? api.readers(thread.id) : undefined), exists);
  const isShared = thread.owner ? exists : readers.value?.organisation || !!readers.value?.user_ids.length;
  const title =
    (thread.feed.state.value !== "missing" && thread.info.value?.title) || listedTitle || (isNew ? "New chat" : "Chat");

  function reload() {
    info.reload();
    readers.reload();
  }

  return (
    <TopBar title={title}>
      {isShared && <Badge tone="accent">Shared</Badge>}
      {thread.isWithCli.value ? (
        <span class="model-name">Coding CLI</span>
      ) : demo ? (
        <Badge tone="warning">Scripted model</Badge>
      ) : (
        <span class="model-name">{thread.profile.value?.model ?? (!thread.lockedProfile.value && lastModel)}</span>
      )}
      {exists && <ThreadMenu title={title} onChange={reload} />}
    </TopBar>
  );
}
